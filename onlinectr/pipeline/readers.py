"""Where a run's batches come from."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.reading import Layout, Roles
from onlinectr.options.running import Spreading
from onlinectr.reading.reader import Reader
from onlinectr.routing import Routed
from onlinectr.sources.logs import Log
from onlinectr.training import Scorer

if TYPE_CHECKING:
    from onlinectr.join.reader import JoinReader


def read(
    logs: Iterable[Log], given: Given, model: Model | None, *, labelled: bool = True, keep_cells: bool = False
) -> "Reader | JoinReader":
    """The logs' batches, with their labels from a log of clicks if there is one."""
    if not given.get("clicks"):
        return reader(logs, given, model, labelled=labelled, keep_cells=keep_cells)
    from onlinectr.join import reader as joining

    joining.check(given)
    return joining.JoinReader(reader(logs, given, model), given, keep_cells)


def reader(
    logs: Iterable[Log], given: Given, model: Model | None, *, labelled: bool = True, keep_cells: bool = False
) -> Reader:
    """A reader that keeps to the model's columns or, without a model, finds them."""
    spreading = Spreading.pick(given)
    kind: Callable[..., Reader] = functools.partial(Reader, threads=spreading.threads)
    if spreading.cluster:
        from onlinectr.cluster.reading import ClusterReader

        kind = functools.partial(ClusterReader, spreading.cluster)
    if given.get("clicks"):
        from onlinectr.join.reader import impression_reader

        if model is None:
            return impression_reader(logs, given)
        labelled, keep_cells = False, True
    if model is None:
        return kind(logs, Layout.pick(given), Roles.pick(given), keep_cells=keep_cells)
    schema = dataclasses.replace(model.schema, negative_rate=given.get("negative_rate", model.schema.negative_rate))
    layout = Layout.pick({**model.layout.stated(), **given})
    return kind(logs, layout, schema, labelled=labelled, keep_cells=keep_cells)


def scorer(source: "Reader | JoinReader", newest: Callable[[], Model]) -> Scorer:
    """Whatever scores the source's batches: the workers that read them, or else the model here."""
    return source.scorer(newest()) if hasattr(source, "scorer") else lambda rows: newest().predict(rows)


def settled(source: "Reader | JoinReader", stream: Iterator[Routed]) -> Iterator[Routed]:
    """The source's rows, with those skipped whose labels aren't yet known."""
    return stream if isinstance(source, Reader) else source.route(stream)
