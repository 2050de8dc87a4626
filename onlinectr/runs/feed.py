"""Where a run's batches come from."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.reading import Layout, Roles
from onlinectr.options.spreading import Spreading
from onlinectr.parsing.reader import Reader
from onlinectr.routing import Routed
from onlinectr.sources.logs import Log

if TYPE_CHECKING:
    from onlinectr.runs.joining import Joined


def read(
    logs: Iterable[Log], given: Given, model: Model | None, *, labelled: bool = True, keep_cells: bool = False
) -> "Reader | Joined":
    """The logs' batches, with their labels from a log of clicks if there is one."""
    if not given.get("clicks"):
        return reader(logs, given, model, labelled=labelled, keep_cells=keep_cells)
    from onlinectr.runs import joining

    joining.check(given)
    return joining.Joined(reader(logs, given, model), given, keep_cells)


def reader(
    logs: Iterable[Log], given: Given, model: Model | None, *, labelled: bool = True, keep_cells: bool = False
) -> Reader:
    """A reader that keeps to the model's columns or, without a model, finds them."""
    threads = Spreading.pick(given).threads
    if given.get("clicks"):
        from onlinectr.runs.joining import impression_reader

        if model is None:
            return impression_reader(logs, given)
        labelled, keep_cells = False, True
    if model is None:
        return Reader(logs, Layout.pick(given), Roles.pick(given), keep_cells=keep_cells, threads=threads)
    schema = dataclasses.replace(model.schema, negative_rate=given.get("negative_rate", model.schema.negative_rate))
    layout = Layout.pick({**model.layout.stated(), **given})
    return Reader(logs, layout, schema, labelled=labelled, keep_cells=keep_cells, threads=threads)


def settled(source: "Reader | Joined", stream: Iterator[Routed]) -> Iterator[Routed]:
    """The source's rows, with those skipped whose labels aren't yet known."""
    return stream if isinstance(source, Reader) else source.route(stream)
