"""`constraints.NAME`: a limit on `info[NAME]`."""

from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from rltrain.base.errors import ConfigError
from rltrain.config.fields import Number, Section, must_be

USUAL_RISK = 0.01
LIMITS = ("max", "min", "total")


class Constraint(Section):
    max: Number | None = None
    min: Number | None = None
    risk: Annotated[FiniteFloat, Field(gt=0, lt=1), must_be("a number above 0 and below 1")] | None = None
    total: Number | None = None

    @property
    def allowed(self) -> float:
        """The most that the mean of the episodes' totals may be, or else the share that break it."""
        return (self.risk or USUAL_RISK) if self.total is None else self.total

    def cost(self, value: Any) -> Any:
        """Of one step's value, or an array of them: itself for a total, and else how far it lies outside.

        Inside, that is below zero.
        """
        if self.max is not None and self.min is not None:
            above, below = value - self.max, self.min - value
            return above * (above >= below) + below * (above < below)
        if self.min is not None:
            return self.min - value
        return value - (self.max or 0)

    def words(self, name: str) -> str:
        if self.total is not None:
            return f"a total {name} of at most {self.total:.15g}"
        if self.max is not None and self.min is not None:
            return f"{name} from {self.min:.15g} to {self.max:.15g}"
        return f"{name} at most {self.max:.15g}" if self.min is None else f"{name} at least {self.min:.15g}"


def by_name(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Without those that are null. A name with dots, as an FMU's, arrives as a tree."""
    if not isinstance(tree or {}, dict):
        raise ConfigError("constraints must be a mapping, as in constraints.temperature.max=90.")
    found: dict[str, Any] = {}
    for part, value in (tree or {}).items():
        name = f"{prefix}{part}"
        if value is not None and not isinstance(value, dict):
            raise ConfigError(f"Say what kind of limit {value} is: constraints.{name}.max, .min or .total.")
        own = {key: each for key, each in (value or {}).items() if not isinstance(each, dict)}
        if any(each is not None for each in own.values()) or own.keys() & Constraint.model_fields.keys():
            found[name] = found.get(name, {}) | own
        inner = {key: each for key, each in (value or {}).items() if key not in own}
        for key, each in by_name(inner, f"{name}.").items():
            found[key] = found.get(key, {}) | each
    return found


def as_tree(constraints: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `by_name`, so that an override finds the name."""
    tree: dict[str, Any] = {}
    for name, keys in constraints.items():
        branch = tree
        for part in name.split("."):
            branch = branch.setdefault(part, {})
        branch |= {key: value for key, value in keys.items() if value is not None}
    return tree


def checked(constraints: dict[str, Constraint]) -> dict[str, Constraint]:
    """With the usual risk filled in, and without those whose limits are all null."""
    kept = {}
    for name, each in constraints.items():
        key = f"constraints.{name}"
        if not each.model_fields_set & set(LIMITS):
            raise ConfigError(f"{key}.risk needs a limit: set {key}.max or {key}.min.")
        if each.total is not None and (each.max, each.min, each.risk) != (None, None, None):
            raise ConfigError(f"{key}.total limits a mean, so {key}.max, .min and .risk must be null.")
        if each.max is not None and each.min is not None and each.min > each.max:
            raise ConfigError(f"{key}.min={each.min:g} lies above {key}.max={each.max:g}.")
        if each.total is not None:
            kept[name] = each
        elif (each.max, each.min) != (None, None):
            kept[name] = each.replace(risk=each.allowed)
    return kept
