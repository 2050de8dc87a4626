"""Where a run's batches come from."""

import dataclasses
from collections.abc import Iterable

from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.reading import Layout, Roles
from onlinectr.parsing.reader import Reader
from onlinectr.sources.logs import Log


def read(
    logs: Iterable[Log], given: Given, model: Model | None, *, labelled: bool = True, keep_cells: bool = False
) -> Reader:
    """A reader that keeps to the model's columns or, without a model, finds them."""
    if model is None:
        return Reader(logs, Layout.pick(given), Roles.pick(given), keep_cells=keep_cells)
    schema = dataclasses.replace(model.schema, negative_rate=given.get("negative_rate", model.schema.negative_rate))
    layout = Layout.pick({**model.layout.stated(), **given})
    return Reader(logs, layout, schema, labelled=labelled, keep_cells=keep_cells)
