"""A run's whole configuration, and which of its options each command takes."""

import dataclasses
import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from onlinectr.errors import UsageError
from onlinectr.options.declare import Group, flag
from onlinectr.options.following import OUTCOMES, Following, Guarding, Joining
from onlinectr.options.learning import Learning
from onlinectr.options.reading import BadRows, Layout, Parallel, Roles
from onlinectr.options.running import Inspecting, Noise, Reporting, Saving, Scoring, Skipping, Validation
from onlinectr.options.tuning import Tuning


@dataclasses.dataclass(frozen=True)
class Config:
    """Every option, typed and checked. The command line and the Python API each parse one, and pass it down."""

    layout: Layout
    roles: Roles
    bad_rows: BadRows
    parallel: Parallel
    learning: Learning
    validation: Validation
    skipping: Skipping
    saving: Saving
    noise: Noise
    reporting: Reporting
    scoring: Scoring
    inspecting: Inspecting
    tuning: Tuning
    following: Following
    guarding: Guarding
    joining: Joining
    explicit: tuple[str, ...]  # the options that the user gave, even if at their defaults

    def __post_init__(self) -> None:
        """Check the combinations that span groups."""
        if join := self.joining.flag:
            self.refuse(("weight", "impressions", "negative_rate"), f"with {join}, where each row is one impression")
            self.refuse(["positive"], f"with {join}, which gives the labels")
            self.refuse(["cluster"], f"with {join}, since a join reads its rows in step")
        if self.joining.late:
            again = [
                "denoise",
                *["passes"] * (self.validation.passes > 1),
                *["noise_out"] * (not self.following.follow),
            ]
            self.refuse(again, f"with {join}, which takes one pass")
            self.refuse(["weekday"], f"with {join}, which learns a row on a later day; give the weekday as a column")
            self.refuse(["longest_pause"], f"with {join}, whose guard pauses only while no conversion is found")
        if self.joining.converted_at:
            self.refuse(["follow"], "with --converted-at, since a row is written before it converts; use --conversions")
        if self.following.follow:
            whole_log = *names_in([Validation]), "denoise", "report", "cluster"
            self.refuse(whole_log, "with --follow, since it needs a log with an end")
        if self.validation.backtest and (self.noise.denoise or self.validation.passes > 1):
            raise UsageError("--backtest takes one pass, so it can't be used with --denoise or --passes")
        if self.validation.shuffle:
            self.refuse(IN_LOG_ORDER, "with --shuffle, since it needs the rows in the log's order")
        if self.scoring.against:
            self.refuse(["baseline"], "with --against: compare with one or the other")
        if self.following.keep_checkpoints and not self.saving.model:
            raise UsageError("--keep-checkpoints needs --model")
        if self.scoring.watch and self.parallel.cluster:
            raise UsageError("--watch can't be used with --cluster, whose workers each get the model once")

    @property
    def has_holdout(self) -> bool:
        """Whether a fit holds rows out, as it does unasked in order to choose between models."""
        return self.validation.holds_out or self.validation.passes > 1 or self.noise.denoise

    @property
    def baseline_name(self) -> str | None:
        """The column or the model file to compare with."""
        return self.roles.baseline or self.scoring.against

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in filter(self.options().get, names):
            raise UsageError(f"{flag(name)} can't be used {reason}")

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """An option of None is one that wasn't given."""
        check_names(options, OPTIONS)
        groups = {name: group.pick(options) for name, group in GROUPS.items()}
        return cls(**groups, explicit=tuple(name for name, value in options.items() if value is not None))

    def options(self, group: type[Group] | None = None) -> dict[str, Any]:
        """The values of the options that the user gave: all of them, or one group's."""
        parts = (getattr(self, name) for name, kind in GROUPS.items() if group in (None, kind))
        values = {name: value for part in parts for name, value in vars(part).items()}
        return {name: values[name] for name in self.explicit if name in values}

    def updated(self, **options: Any) -> Self:
        return self.parse(self.options() | options)

    def outputs(self) -> dict[str, str]:
        """The files that the run writes, by option."""
        return {name: path for name, path in self.options().items() if name in OUTPUTS}

    def own_paths(self, model: str | None = None) -> set[str]:
        """The real paths of the run's own files, which are no logs even in a folder of logs. It may read a `model`."""
        models = [os.path.realpath(path) for path in (model, self.saving.model) if path]
        folders = [f"{path}.{kind}" for path in models for kind in ("state", "checkpoints")]
        return {*map(os.path.realpath, [*self.outputs().values(), "/dev/stdout", "/dev/stderr"]), *models, *folders}


GROUPS: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Config)[:-1]}
OPTIONS = {field.name: field for group in GROUPS.values() for field in dataclasses.fields(group)}
OUTPUTS = ("model", "export", "predictions", "rejects", "noise_out", "report", "out", "metrics_file")
IN_LOG_ORDER = ("predictions", "noise_out", "by", "report", "group", "backtest", "guard", "longest_pause", *OUTCOMES)
# Options that exclude each other. Either on the command line overrules both in a config file.
EXCLUSIVE = ({"holdout_day", "holdout_last"}, {"overwrite", "resume"})

Sections = dict[str, tuple[type[Group] | str, ...]]  # whole groups or single options, under the headings of --help
READING = (Layout, BadRows, Parallel)
NEW_MODEL: Sections = {"Learning": (Learning,), "Columns": (Roles,), "Reading": (*READING, Skipping)}
FIT: Sections = {
    "Model file": (Saving,),
    "Hold-out": (Validation,),
    **NEW_MODEL,
    "Noise": (Noise, Guarding),
    "Output": (Reporting,),
    "Live logs": (Following,),
    "Labels that come later": (Joining,),
}
TUNE: Sections = {"Tuning": (Tuning,), "Hold-out": ("holdout_day", "holdout_last"), **NEW_MODEL}
PREDICT: Sections = {"Reading": READING, "Output": ("uncertainty", "explore", "seed"), "Live models": ("watch",)}
EVAL: Sections = {
    "Reading": (*READING, "negative_rate"),
    "Comparing": ("baseline", "against", "group"),
    "Late conversions": ("conversions", "converted_at", "join_on", "wait", "click_time", "click_columns"),
    "Output": ("threshold", "by", "report"),
}
INSPECT: Sections = {"With a log": (Inspecting,), "Reading": (Layout, BadRows, "threads")}


def names_in(*sections: Iterable[type[Group] | str]) -> list[str]:
    parts = (part for section in sections for part in section)
    return [name for part in parts for name in ([part] if isinstance(part, str) else part.__dataclass_fields__)]


def check_names(options: Mapping[str, Any], known: Iterable[str]) -> None:
    """Refuse an option that isn't known. For the command line, click does this."""
    for name in options.keys() - known:
        hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1))
        raise UsageError(f"there is no option {name!r}{hint}")
