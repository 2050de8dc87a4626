"""Commands whose options come from the declared groups."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from onlinectr.errors import UsageError
from onlinectr.options.config import OUTPUTS, RIVALS, Sections, groups_of
from onlinectr.options.declare import Given, Names, check_names, flag

json_option = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
model_option = click.option("--model", "model_path", required=True, metavar="PATH", help="The model to use.")


def parameter(field: dataclasses.Field) -> click.Option:
    kind, text = field.metadata["kind"], field.metadata["help"]
    if kind is click.BOOL:
        negation = "" if field.default is False else f"/{flag('no_' + field.name)}"
        return click.Option([flag(field.name) + negation], is_flag=True, default=None, help=text)
    if field.default not in (None, ()):
        text += f"  [default: {field.default}]"
    metavar, many = field.metadata["metavar"], isinstance(kind, Names)
    return click.Option([flag(field.name)], type=kind, metavar=metavar, multiple=many, help=text)


class Command(click.Command):
    """Takes logs and the options of `sections`. Its function gets `paths`, and the options stated as `given`."""

    def __init__(self, *arguments: Any, sections: Sections, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.sections = {
            title: [parameter(field) for group in groups for field in dataclasses.fields(group)]
            for title, groups in sections.items()
        }
        self.declared = [option for options in self.sections.values() for option in options]
        self.params += [click.Argument(["paths"], nargs=-1, metavar="[LOG]..."), *self.declared]

    def invoke(self, context: click.Context) -> Any:
        values = {option: context.params.pop(str(option.name)) for option in self.declared}
        stated = {option: value for option, value in values.items() if value not in (None, ())}
        context.params["given"] = {
            option.name: sum(value, ()) if option.multiple else value for option, value in stated.items()
        }
        return super().invoke(context)

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        own = [option for option in self.get_params(context) if option not in self.declared]
        sections: dict[str, Sequence[click.Parameter]] = {"Options": own, **self.sections}
        for title, options in sections.items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(context))])


def command(name: str, sections: Sections) -> Callable[[Callable[..., None]], Command]:
    return click.command(name, cls=Command, sections=sections)


def check_paths(logs: Sequence[str], given: Given, *inputs: str | None) -> None:
    """Refuse to wait on a keyboard for a log, or to write over anything that the run reads."""
    from onlinectr.outputs.files import check_apart, identity

    if not logs and sys.stdin and sys.stdin.isatty():
        raise UsageError("no log was given: name a file, or pipe one in")
    read = [*(logs or ["-"]), *filter(None, inputs)]
    check_apart(read, {name: given.get(name) for name in OUTPUTS})
    for path in [*read, *filter(None, map(given.get, OUTPUTS))]:
        if identity(path) and identity(path) == identity(1):
            raise UsageError(f"standard output goes to {path}, which this run also uses; send it elsewhere")


def configured(path: str | None, given: Given, sections: Sections) -> Given:
    """The options of a TOML file, under those of the command line."""
    import tomllib

    if path is None:
        return given
    groups = groups_of(sections)
    owners = {field.name: group for group in groups for field in dataclasses.fields(group)}
    try:
        with open(path, encoding="utf-8-sig") as file:
            written = {name.replace("-", "_"): value for name, value in tomllib.loads(file.read()).items()}
        check_names(written, groups)
        written = {name: owners[name].convert(name, value) for name, value in written.items()}
    except (OSError, ValueError) as error:
        raise UsageError(f"--config {path}: {getattr(error, 'strerror', error)}") from None
    overruled = {name for rivals in RIVALS if given.keys() & rivals for name in rivals}
    return {name: value for name, value in written.items() if name not in overruled} | dict(given)
