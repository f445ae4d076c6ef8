"""What config sections are made of: numbers with their ranges, and the two kinds of section."""

import math
import sys
from contextlib import suppress
from fnmatch import fnmatch
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from rltrain.base import secrets


def number(allowed: str, low: float = -math.inf, high: float = math.inf, whole: bool = False) -> Any:
    def check(value: Any) -> Any:
        if isinstance(value, str):  # quoted, or from ${oc.env:...}
            with suppress(ValueError):
                value = float(value)
        numeric = (
            isinstance(value, int | float)
            and not isinstance(value, bool)
            and abs(value) <= sys.float_info.max
        )
        if not numeric or not low <= value <= high or (whole and value != int(value)):
            raise ValueError(f"must be {allowed}")
        return int(value) if whole else value

    return BeforeValidator(check)


def at_most(limit: float) -> Any:
    """A limit well above real use, so that a slip of the finger is refused before it fills the memory."""

    def check(value: Any) -> Any:
        if value is not None and abs(value) > limit:
            raise ValueError(f"is beyond the limit of {limit:{',.0f' if limit < 1e10 else '.0e'}}")
        return value

    return AfterValidator(check)


Count = Annotated[int, number("a whole number, 0 or more", 0, whole=True)]
Size = Annotated[int, number("a whole number, 1 or more", 1, whole=True)]
Number = Annotated[float, number("a number")]
Amount = Annotated[float, number("a number, 0 or more", 0)]
Positive = Annotated[float, number("a number above 0", math.ulp(0))]
Fraction = Annotated[float, number("a number from 0 to 1", 0, 1)]

T = TypeVar("T")
Resumable = Annotated[T, "resumable"]  # may change when a run is resumed
Shaping = Annotated[T, "shaping"]  # decides the networks, so init_from needs the same value


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Part(Section):
    """The section of an agent, a buffer or a noise. The class that `_target_` names declares further keys."""

    model_config = ConfigDict(extra="allow")
    # Of the keys that no config class declares, those with these names may change on resume.
    resumable_names: ClassVar[tuple[str, ...]] = ()

    name: Shaping[str]
    target: str = Field(alias="_target_")

    @field_validator("*")
    @classmethod
    def _fits_the_arithmetic(cls, value: Any) -> Any:
        """Compiled code holds an int64, or a float32 and its square."""
        return at_most(1e18).func(value) if isinstance(value, int | float) else value

    def resolved(self) -> Self:
        """What its class is given: with the value of each secret."""
        data = self.model_dump(by_alias=True, warnings=False)
        return self if secrets.blanked(data) == data else self.model_validate(secrets.resolved(data))

    def is_resumable(self, key: str) -> bool:
        if field := type(self).model_fields.get(key):
            return "resumable" in field.metadata
        return any(fnmatch(key, pattern) for pattern in self.resumable_names)

    def shaping_keys(self) -> list[str]:
        return [key for key, field in type(self).model_fields.items() if "shaping" in field.metadata]
