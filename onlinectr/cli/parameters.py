"""Commands whose options come from the declared groups."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from onlinectr.errors import UsageError
from onlinectr.options.config import EXCLUSIVE, OPTIONS, Config, Sections, check_names, names_in
from onlinectr.options.declare import DURATION, NameList, convert, flag

json_option = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
model_option = click.option("--model", "model_path", required=True, metavar="PATH", help="The model to use.")


def parameter(field: dataclasses.Field) -> click.Option:
    kind, text = field.metadata["kind"], field.metadata["help"]
    if kind is click.BOOL:
        negation = "" if field.default is False else f"/{flag('no_' + field.name)}"
        return click.Option([flag(field.name) + negation], is_flag=True, default=None, help=text)
    if field.default not in (None, ()):
        text += f"  [default: {field.default}{' seconds' * (kind is DURATION)}]"
    metavar, many = field.metadata["metavar"], isinstance(kind, NameList)
    return click.Option([flag(field.name)], type=kind, metavar=metavar, multiple=many, help=text)


class Command(click.Command):
    """Takes logs and the options of `sections`, which its function gets as `paths` and `config`."""

    def __init__(self, *arguments: Any, sections: Sections, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.sections = {title: [parameter(OPTIONS[name]) for name in names_in(one)] for title, one in sections.items()}
        self.declared = {str(option.name): option for options in self.sections.values() for option in options}
        self.params += [click.Argument(["paths"], nargs=-1, metavar="[LOG]..."), *self.declared.values()]

    def invoke(self, context: click.Context) -> Any:
        typed = {}
        for name, option in self.declared.items():
            value = context.params.pop(name)
            if value not in (None, ()):
                typed[name] = sum(value, ()) if option.multiple else value  # a repeated option's lists are joined
        config_path = context.params.get("config_path")
        in_file = read_config(config_path, self.declared) if config_path else {}
        # Of options that exclude each other, one on the command line overrules all those in the file.
        overruled = {name: None for names in EXCLUSIVE if typed.keys() & names for name in names}
        context.params["config"] = Config.parse(in_file | overruled | typed)
        return super().invoke(context)

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        own = [option for option in self.get_params(context) if option.name not in self.declared]
        sections: dict[str, Sequence[click.Parameter]] = {"Options": own, **self.sections}
        for title, options in sections.items():
            with formatter.section(title):
                records = [option.get_help_record(context) for option in options]
                formatter.write_dl([record for record in records if record])


def command(name: str, sections: Sections, *examples: str) -> Callable[[Callable[..., None]], Command]:
    epilog = "\n  onlinectr ".join(["\b\nExamples:", *examples])
    return click.command(name, cls=Command, sections=sections, epilog=epilog)


def check_paths(logs: Sequence[str], config: Config, *inputs: str | None) -> None:
    """Refuse to wait on a keyboard for a log, or to write over anything that the run reads."""
    from onlinectr.logs.outputs.files import check_paths, identity

    if not logs and sys.stdin and sys.stdin.isatty():
        raise UsageError("no log was given: name a file, or pipe one in")
    read = [*(logs or ["-"]), *filter(None, inputs)]
    check_paths(read, config.outputs())
    for path in [*read, *config.outputs().values()]:
        if identity(path) and identity(path) == identity(1):
            raise UsageError(f"standard output goes to {path}, which this run also uses; send it elsewhere")


def read_config(path: str, known: Iterable[str]) -> dict[str, Any]:
    """The options in a TOML file."""
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            written = {name.replace("-", "_"): value for name, value in tomllib.loads(file.read()).items()}
        check_names(written, known)
        return {name: convert(OPTIONS[name], value) for name, value in written.items()}
    except (OSError, ValueError) as error:
        raise UsageError(f"--config {path}: {getattr(error, 'strerror', error)}") from None
