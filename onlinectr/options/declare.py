"""How a group of options is declared, and how it is filled from whatever a user gave."""

import dataclasses
import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import click

from onlinectr.errors import UsageError

Given = Mapping[str, Any]  # the options that a user stated, by name; nothing is in it by default


class Names(click.ParamType):
    """Names, comma-separated or in a list. On the command line the option may also be repeated."""

    name = "names"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, ...]:
        if isinstance(value, str):
            return tuple(name.strip() for name in value.split(",") if name.strip())
        if not isinstance(value, list | tuple):
            self.fail(f"{value!r} is neither a name nor a list of names")
        return tuple(map(str, value))


class File(click.Path):
    """An empty path, as from a shell variable that isn't set, must not pass for no path."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (value and isinstance(value, str | os.PathLike)):
            self.fail(f"{value!r} is not a path")
        return super().convert(value, param, ctx)


NAMES = Names()
FILE = File(dir_okay=False)


def option(default: Any, kind: click.ParamType, help: str, metavar: str | None = None) -> Any:
    """A field of a Group. With `click.BOOL` it is a flag, which also has a --no- form unless its default is False."""
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "metavar": metavar})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Group:
    """Options that belong together. A subclass checks their combinations in `__post_init__`."""

    @classmethod
    def pick(cls, given: Given) -> Self:
        """This group's share of the options that a user gave, converted and checked."""
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: cls.convert(name, given[name]) for name in names if given.get(name) is not None})

    @classmethod
    def convert(cls, name: str, value: Any) -> Any:
        kind = cls.__dataclass_fields__[name].metadata["kind"]
        try:
            converted = kind.convert(value, None, None)
        except click.BadParameter as error:
            raise UsageError(f"{flag(name)}: {error.message}") from None
        except (TypeError, AttributeError, OverflowError):
            raise UsageError(f"{flag(name)} can't be {value!r}") from None
        if converted != converted:  # click's ranges let NaN through
            raise UsageError(f"{flag(name)}: {value} is not a number")
        if (isinstance(value, bool) and kind is not click.BOOL) or (
            isinstance(value, float) and isinstance(converted, int) and converted != value
        ):
            raise UsageError(f"{flag(name)} can't be {value!r}")
        return converted

    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults: `pick` makes the same group of them."""
        fields = dataclasses.fields(self)
        return {field.name: value for field in fields if (value := getattr(self, field.name)) != field.default}


def check_names(given: Given, groups: Iterable[type[Group]]) -> None:
    """Refuse a name that none of the groups has. The command line does this for itself."""
    known = [field.name for group in groups for field in dataclasses.fields(group)]
    for name in given.keys() - known:
        hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1))
        raise UsageError(f"there is no option {name!r}{hint}")
