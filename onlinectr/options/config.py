"""Which options each command takes, under the headings of its --help."""

from onlinectr.options.declare import Group
from onlinectr.options.learning import Learning
from onlinectr.options.live import LIVE, Watching
from onlinectr.options.reading import Layout, Roles
from onlinectr.options.running import (
    Deciding,
    Explaining,
    Inspecting,
    Noise,
    Recording,
    Reporting,
    Sampling,
    Saving,
    Screening,
    Spreading,
    Threading,
    Validation,
)

Sections = dict[str, tuple[type[Group], ...]]

READING = (Layout, Screening, Spreading)
FIT: Sections = {
    "Model file": (Saving,),
    "Hold-out": (Validation,),
    "Learning": (Learning,),
    "Columns": (Roles,),
    "Reading": READING,
    "Noise": (Noise,),
    "Output": (Recording, Reporting),
    "Live logs": LIVE,
}
PREDICT: Sections = {"Reading": READING, "Output": (Explaining,), "Live models": (Watching,)}
EVAL: Sections = {"Reading": (*READING, Sampling), "Output": (Deciding, Reporting)}
INSPECT: Sections = {"With a log": (Inspecting,), "Reading": (Layout, Screening, Threading)}

# The options that name a file which a run writes. `predict` and `eval` only read their model.
OUTPUTS = ("model", "predictions", "rejects", "noise_out", "report", "out", "metrics_file")

# Options that exclude each other. Either on the command line overrules both in a file.
RIVALS = ({"holdout_day", "holdout_last"}, {"overwrite", "resume"})


def groups_of(sections: Sections) -> list[type[Group]]:
    return [group for groups in sections.values() for group in groups]
