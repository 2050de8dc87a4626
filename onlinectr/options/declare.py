"""How a group of options is declared, and how it is filled from whatever a user gave."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import click

from onlinectr.errors import UsageError


class Names(click.ParamType):
    """Names, comma-separated or in a list. On the command line the option may also be repeated."""

    name = "names"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, ...]:
        if isinstance(value, str):
            return tuple(name.strip() for name in value.split(",") if name.strip())
        if not isinstance(value, list | tuple):
            self.fail(f"{value!r} is neither a name nor a list of names")
        return tuple(map(str, value))


NAMES = Names()
FILE = click.Path(dir_okay=False)


def option(default: Any, kind: click.ParamType, help: str, metavar: str | None = None) -> Any:
    """A field of a Group. With `click.BOOL` it is a flag, which also has a --no- form unless its default is False."""
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "metavar": metavar})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Group:
    """Options that belong together. A subclass checks their combinations in `__post_init__`."""

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """This group's share of the options that a user gave, converted and checked."""
        values = {}
        for field in dataclasses.fields(cls):
            if (value := given.get(field.name)) is not None:
                try:
                    values[field.name] = field.metadata["kind"].convert(value, None, None)
                except click.BadParameter as error:
                    raise UsageError(f"{flag(field.name)}: {error.message}") from None
                if values[field.name] != values[field.name]:  # click's ranges let NaN through
                    raise UsageError(f"{flag(field.name)}: {value} is not a number")
        return cls(**values)

    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults: `pick` makes the same group of them."""
        fields = dataclasses.fields(self)
        return {field.name: value for field in fields if (value := getattr(self, field.name)) != field.default}
