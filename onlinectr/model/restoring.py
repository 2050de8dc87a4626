"""Making a model from saved arrays. Kernels check no bounds, so all that could mislead one is checked here."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.pipeline import Origin
from onlinectr.model.learners.head.trainer import within
from onlinectr.model.model import STATE, Model
from onlinectr.model.source_rates import SOURCE, SourceRates
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema

TOUCHED = ":touched"  # follows a table's name: a bit for each slot, set where the saved table has that slot's row

LEARNED = "features.", "horizon.", "learners.", "training."  # the arrays that `check` knows
# By the last part of an array's name: those in which NaN marks a missing number, and those with no negative number.
MAY_BE_MISSING = {"clock", "numbers", "facts"}
NEVER_NEGATIVE = {
    "base",
    "counts",
    "counts_snapshot",
    "evidence",
    "fresh_age",
    "position",
    "precisions",
    "rows",
    "scale",
}
NEVER_NEGATIVE |= {"state", "tally", "totals", "turns", "unit_evidence", "votes"}
LARGEST = 1e300


def restored(layout: Layout, schema: Schema, options: Learning, saved: Mapping[str, Array]) -> Model:
    """Raises a KeyError or a ValueError where the arrays don't fit the schema and the options."""
    for name, array in saved.items():
        if name.removeprefix(STATE).startswith(LEARNED):
            check(name, array)
    model = Model(layout, schema, options, Origin.of(saved["origin"]))
    trainer, training = model.ensemble.trainer, within("training.", saved)
    if trainer and training:
        trainer.restore_crosses(training["crosses"])
    for name, array in model.live_arrays().items():
        rows = np.flatnonzero(np.unpackbits(saved[name + TOUCHED])) if name + TOUCHED in saved else None
        shape = array.shape if rows is None else (len(rows), *array.shape[1:])
        array[... if rows is None else rows] = saved[name].astype(array.dtype, casting="no", copy=False).reshape(shape)
    if trainer:
        trainer.restore(training | within(f"{STATE}training.", saved))
    if "sources" in saved:
        model.source_rates = restored_sources(schema, saved["sources"])
    model.progressive.validate()
    if model.horizon:
        model.horizon.forget_journal()
    return model


def restored_sources(schema: Schema, numbers: Array) -> SourceRates:
    sources = numbers.astype(np.float64, casting="no").ravel().view(SOURCE)
    if not ((numbers >= 0) & (numbers < 2**32)).all() or (sources["clicks"] > sources["impressions"]).any():
        raise ValueError("its sources are out of range")
    return SourceRates(schema, sources)


@contextlib.contextmanager
def kept_whole(model: Model) -> Iterator[None]:
    """Around learning: after an exception, rebuild the model as if it were loaded without its training state.

    If the head was being refitted, it goes back to what it was before.
    """
    try:
        yield
    except Exception:
        arrays = model.before_refit or model.arrays()
        model.adopt(restored(model.layout, model.schema, model.options, arrays))
        model.before_refit = None
        raise


def check(name: str, array: Array) -> None:
    kind = name.rpartition(".")[2]
    if not array.size or array.dtype == np.uint32:
        return
    if kind in MAY_BE_MISSING:
        array = array[:1] if kind == "clock" else np.zeros(1)
    least, most = float(array.min()), float(array.max())
    if not (least >= (0 if kind in NEVER_NEGATIVE else -LARGEST) and most <= LARGEST) or (
        kind == "scale" and least < 1
    ):
        raise ValueError(f"{name} has a number that is out of range")
    if name.endswith(("adpredictor.table", "linear.table")) and by_slot(array)[:, 1:].min() < 0:
        raise ValueError(f"{name} has a negative precision or count")
    if kind == "params" and array[::4].min() <= 0:
        raise ValueError(f"{name} has a prior precision that isn't positive")


def by_slot(table: Array) -> Array:
    """The snapshot's rows are saved end to end."""
    return table if table.ndim == 2 else table.reshape(-1, 4)
