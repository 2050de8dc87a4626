"""Scores a log with onnxruntime, giving it each cell as it is written."""

import numpy as np
import onnxruntime

import onlinectr
from onlinectr.batch import cells_of
from onlinectr.logs.sources.logs import logs_at
from onlinectr.model import store
from onlinectr.options.config import Config
from onlinectr.training.stages.open_reader import open_reader


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def columns_of(model_path, log):
    """The graph's inputs. The reader only finds the cells, and parses the times and the purely numeric columns."""
    model = store.load(model_path)
    schema = model.schema
    parts = {name: [] for name in schema.features}
    for batch in open_reader(logs_at([str(log)]), Config.parse({}), model, labelled=False, keep_cells=True):
        for name, own in parts.items():
            if name in schema.categorical or name in schema.multi:
                own.append(np.array([cell.decode() for cell in cells_of(batch).column(name)], object))
            else:
                own.append(batch.times if name == schema.time else batch.numbers[:, schema.numeric.index(name)])
    return {schema.title(name): np.concatenate(own) for name, own in parts.items()}


def worst_gap(graph_path, model_path, log, rows_at_once=2000):
    session, columns = session_of(graph_path), columns_of(model_path, log)
    expected = onlinectr.load(model_path).predict(log)
    starts = range(0, len(expected), rows_at_once)
    found = [
        session.run(None, {name: own[at : at + rows_at_once] for name, own in columns.items()})[0] for at in starts
    ]
    return abs(np.concatenate(found) - expected).max()
