"""Opens the reader that a configuration calls for."""

import functools
from collections.abc import Callable, Iterable

from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.model.steps import Scorer
from onlinectr.options.config import Config
from onlinectr.options.reading import Layout
from onlinectr.support.saved import SavedComponents
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.stages.run_schema import for_run


def open_reader(
    logs: Iterable[Log],
    config: Config,
    model: Model | None,
    *,
    labelled: bool = True,
    keep_cells: bool = False,
    scoring: bool = False,
) -> Reader:
    """A reader of the model's columns or, without a model, one that finds them. For a click join it reads no labels.

    Rows without labels are for `scoring` in any case.
    """
    scoring = scoring or not labelled
    keep_cells |= bool(config.bad_rows.rejects)  # or a Parquet row would be saved without its unused columns
    kind: Callable[..., Reader] = functools.partial(Reader, threads=config.parallel.threads)
    if config.parallel.cluster:
        from onlinectr.training.cluster.cluster_reader import ClusterReader

        kind = functools.partial(ClusterReader, config.parallel.cluster)
    if config.joining.key:
        from onlinectr.training.join.join_reader import impression_reader

        if model is None:
            return impression_reader(logs, config)
        labelled, keep_cells = False, True
    if model is None:
        return kind(logs, config.layout, config.roles, keep_cells=keep_cells)
    layout = Layout.pick(model.layout.stated() | config.options(Layout))
    return kind(logs, layout, for_run(model.schema, config, scoring), labelled=labelled, keep_cells=keep_cells)


def with_clicks(
    reader: Reader, config: Config, saved: SavedComponents, keep_cells: bool, conversions: Conversions | None = None
) -> BatchReader:
    """The reader's rows, through the join that the options ask for, if any."""
    if not config.joining.key:
        return reader
    from onlinectr.training.join.file_join import FileJoinReader
    from onlinectr.training.join.state import JOIN

    return FileJoinReader(reader, config, saved[JOIN], keep_cells, conversions)


def scorer_for(reader: Reader, config: Config, model: Model, here: Scorer) -> Scorer:
    """What scores the reader's batches: a cluster's workers as they read them, with this model, or else `here`."""
    if config.parallel.cluster:
        from onlinectr.training.cluster.cluster_reader import ClusterReader

        assert isinstance(reader, ClusterReader)
        return reader.scorer(model)
    return here
