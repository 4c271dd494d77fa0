"""Declaration and validation of settings."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from numbers import Integral, Real
from typing import Any, TypeVar, cast

from superpoint_ros.errors import SettingError

T = TypeVar("T")
SettingValue = bool | int | float | str
Group = TypeVar("Group", bound="Settings")
FOLLOW_PROFILE = FOLLOW_MODEL = -1
BOOLEAN_STRINGS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting. Its type is that of `default`."""

    name: str
    default: SettingValue
    help: str
    limits: tuple[float, float] | None
    choices: tuple[str, ...]
    live: bool  # may change while a node runs

    @property
    def allowed(self) -> str:
        """The range or the choices, as text. Empty if any value of the type is valid."""
        if self.limits:
            return f"{self.limits[0]} to {self.limits[1]}"
        return ", ".join(self.choices) or ("true, false" if isinstance(self.default, bool) else "")

    def parse_value(self, text: str) -> Any:
        """Parse and validate a value from a parameter file or the command line."""
        value_type = type(self.default)
        try:
            value = BOOLEAN_STRINGS[text.lower()] if value_type is bool else value_type(text)
        except (ValueError, KeyError):
            value = text
        return self.validate_value(value)

    def validate_value(self, value: Any) -> Any:
        """Return `value` in the setting's type and spelling, or the default for None. Raises SettingError."""
        if value is None:
            return self.default
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, Enum):
            value = value.value
        value_type = type(self.default)
        accepted_type, type_name = _ACCEPTED_TYPES[value_type]
        if not isinstance(value, accepted_type) or isinstance(value, bool) != (value_type is bool):
            raise SettingError(f"{self.name} must be {type_name}, not {value!r}")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise SettingError(f"{self.name} must be from {self.allowed}, not {value}")
        if self.choices:
            for choice in self.choices:
                if choice.lower() == value.lower():
                    return choice
            raise SettingError(f"{self.name} must be one of {self.allowed}, not {value!r}")
        return value_type(value)


_ACCEPTED_TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    str: (str, "text"),
}


def declare_setting(
    default: T, help: str, limits: tuple[float, float] | None = None, choices: tuple[str, ...] = (), live: bool = False
) -> T:
    """Return a dataclass field that declares a setting. A `live` one may change while a node runs."""
    return field(default=default, metadata={"help": help, "limits": limits, "choices": choices, "live": live})


@dataclass(frozen=True)
class Settings:
    """A group of settings. An instance is always valid, and None stands for a default."""

    def __post_init__(self) -> None:
        for declared in self.get_declarations():
            object.__setattr__(self, declared.name, declared.validate_value(getattr(self, declared.name)))

    @classmethod
    def get_declarations(cls) -> list[Setting]:
        """Return the group's settings, in order."""
        return [Setting(f.name, cast(SettingValue, f.default), **f.metadata) for f in fields(cls)]

    @classmethod
    def get_names(cls) -> list[str]:
        """Return the names of the group's settings."""
        return [f.name for f in fields(cls)]

    @classmethod
    def from_mapping(cls: type[Group], values: Mapping[str, object]) -> Group:
        """Return an instance with the entries of `values` that belong to this group."""
        return cls(**{name: values[name] for name in cls.get_names() if name in values})

    def with_changes(self: Group, changes: Mapping[str, object]) -> Group:
        """Return a copy with `changes`. An unknown name raises SettingError."""
        for name in changes:
            if name not in self.get_names():
                raise SettingError(describe_unknown_setting(name, self.get_names()))
        return replace(self, **changes)


def describe_unknown_setting(name: str, known: list[str]) -> str:
    """Return an error message that suggests the closest of the `known` names."""
    matches = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"there is no setting '{name}': " + (
        f"did you mean '{matches[0]}'?" if matches else f"there are {', '.join(known)}"
    )
