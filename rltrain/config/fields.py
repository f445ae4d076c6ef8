"""What config sections are made of: numbers with their ranges, and the two kinds of section."""

from contextlib import suppress
from fnmatch import fnmatch
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from rltrain.base import secrets


def must_be(allowed: str) -> WrapValidator:
    """Words the refusal of the pydantic constraints that stand before it."""

    def check(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValueError):
            if isinstance(value, str) and not value.isdigit():  # such as 1e6, from ${oc.env:...}
                value = float(value)
            if not isinstance(value, bool):  # which pydantic would take for 0 or 1
                return parse(value)
        raise ValueError(f"must be {allowed}")

    return WrapValidator(check)


def at_most(limit: float) -> Any:
    """A limit well above real use, so that a slip of the finger is refused before it fills the memory."""
    return Field(le=limit)


LARGEST_WHOLE = 2**128  # a seed may be this long

Count = Annotated[int, Field(ge=0, le=LARGEST_WHOLE), must_be("a whole number, 0 or more")]
Size = Annotated[int, Field(ge=1, le=LARGEST_WHOLE), must_be("a whole number, 1 or more")]
Number = Annotated[FiniteFloat, must_be("a number")]
Amount = Annotated[FiniteFloat, Field(ge=0), must_be("a number, 0 or more")]
Positive = Annotated[FiniteFloat, Field(gt=0), must_be("a number above 0")]
Fraction = Annotated[FiniteFloat, Field(ge=0, le=1), must_be("a number from 0 to 1")]

T = TypeVar("T")
Resumable = Annotated[T, "resumable"]  # may change when a run is resumed
Shaping = Annotated[T, "shaping"]  # decides the networks, so init_from needs the same value


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def replace(self, **values: Any) -> Self:
        """A copy with these values, unchecked."""
        return self.model_copy(update=values)


class PartConfig(Section):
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
        if isinstance(value, int | float) and abs(value) > 1e18:
            raise ValueError("is beyond the limit of 1e+18")
        return value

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
