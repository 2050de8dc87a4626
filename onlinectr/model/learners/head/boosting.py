"""Gradient-boosted trees on top of the head, for `--learner all`.

They read the head's logit, its inputs, some summaries of those, and the row's numbers. A tree is oblivious: all nodes
of one level ask the same question, so a row's leaf is a few comparisons away and no branch is mispredicted.

Each stretch of the sample is given its own intercept, or the trees would learn to tell good days from bad ones. How
much of their sum to add is judged on the rows that came after each earlier fit.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.head.regression import HeadFit, TrainingRows
from onlinectr.model.learners.head.sample import RowSample
from onlinectr.model.learners.head.tree_growing import DEPTH, Outcomes, Questions, TreeWork, grow, random_questions
from onlinectr.model.learners.linear.counting import INPUTS
from onlinectr.native.jit import U64, kernel
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES, load, splat, store, where
from onlinectr.support.cores import each, pieces
from onlinectr.support.records import as_numbers, record_type

TREES, LONG_LOG = 100, 2**20  # past so many rows there are half as many trees, since each row pays for them
MAX_ROWS, ASKED_ROWS = 2**15, 2**13  # that give the leaves, and that choose one tree's questions
PARALLEL_ROWS = 2**11  # from which a second thread pays
BLOCK = 64  # rows whose leaves are found together
STRETCHES, STRETCH_PENALTY = 32, 25.0
SHARE, SHARE_PRECISION, RETAINED = 0.6, 10.0, 0.8  # the share before any evidence; what a fit keeps of earlier evidence
MIN_SHARE = 0.01
JUDGEMENT = record_type(
    np.float64,
    "slope",  # of the later rows' log-likelihood in the share, at a share of 0
    "curvature",
    "share",  # of the current trees
    "fitted_at",  # the position of the last row that they were fitted to
)
SUMMARIES = 1 + INPUTS + 2  # the logit, the sum of each kind of input, and the least and greatest log-odds ratio


class Trees(NamedTuple):
    columns: Array  # int64 [trees, DEPTH]
    thresholds: Array  # float32 [trees, DEPTH]
    leaves: Array  # float32 [trees, 2^DEPTH]

    @classmethod
    def empty(cls, trees: int = 0) -> Self:
        shape = trees, DEPTH
        return cls(np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros((trees, 2**DEPTH), np.float32))

    def add(self, sources: "TreeInputs", sums: Array, run: Run = call) -> None:
        """Add each row's leaves to its sum, which may be its logit among the sources."""

        def add_to(rows: slice) -> None:
            own = TreeInputs(*(array[rows] for array in sources))
            run(add_leaves, *self, own, own.table(BLOCK), np.empty(BLOCK, np.float32), sums[rows])

        each(add_to, pieces(len(sums), 2 if run is call and len(sums) >= PARALLEL_ROWS else 1))


class TreeInputs(NamedTuple):
    """What the trees' columns are made of."""

    logits: Array
    priors: Array
    inputs: Array
    numbers: Array

    def table(self, rows: int) -> Array:
        return np.empty((SUMMARIES + self.inputs.shape[1] + self.numbers.shape[1], rows), np.float32)


def levelled(rows: TrainingRows, logits: Array) -> Array:
    """The logits, with an intercept for each stretch of rows."""
    stretches = np.arange(len(logits)) * STRETCHES // len(logits)
    g, h = rows.residuals(logits)
    intercepts = np.bincount(stretches, g) / (np.bincount(stretches, h) + STRETCH_PENALTY)
    return logits + intercepts[stretches].astype(np.float32)


class Boosting:
    def __init__(self, first_input: int) -> None:
        """`first_input` is where the inputs begin among the regression's columns."""
        self.first_input = first_input
        self.trees = Trees.empty()  # their leaves include the share
        self.state = np.array([(0, 0, SHARE, 0)], JUDGEMENT)

    def judge(self, rows: TrainingRows, head: HeadFit, sample: RowSample) -> None:
        """Add what the rows since the last fit say of the share."""
        state = self.state[0]
        state["slope"] *= RETAINED
        state["curvature"] *= RETAINED
        later = np.flatnonzero(sample.facts["position"] > state["fitted_at"])
        if len(self.trees.leaves) and len(later):
            rows, sources = self.read(rows, head, sample, later)
            sums = np.zeros(len(later), np.float32)
            self.trees.add(sources, sums)
            sums /= state["share"]
            g, h = rows.residuals(sources.logits)
            state["slope"] += (g * sums).sum() / head.dispersion
            state["curvature"] += (h * sums * sums).sum() / head.dispersion

    def refit(self, rows: TrainingRows, head: HeadFit, sample: RowSample) -> None:
        state, facts = self.state[0], sample.facts
        share = (state["slope"] + SHARE * SHARE_PRECISION) / (state["curvature"] + SHARE_PRECISION)
        state["share"] = min(max(share, MIN_SHARE), 1)
        state["fitted_at"] = facts["position"][-1]
        chosen = np.flatnonzero(facts["draw"] * len(sample) < facts["rate"] * MAX_ROWS)
        rows, sources = self.read(rows, head, sample, chosen)
        trees = fit_trees(sources, rows, rows.recency / np.float32(head.dispersion), int(state["fitted_at"]))
        self.trees = trees._replace(leaves=trees.leaves * np.float32(state["share"]))

    def read(
        self, rows: TrainingRows, head: HeadFit, sample: RowSample, chosen: Array
    ) -> tuple[TrainingRows, TreeInputs]:
        """Some of the sample's rows."""
        rows = rows.take(chosen)
        inputs = np.ascontiguousarray(rows.x[:, self.first_input :])
        return rows, TreeInputs(rows.logits(head.coefficients), rows.offsets, inputs, sample.storage.numbers[chosen])

    def arrays(self) -> dict[str, Array]:
        trees = {name: array.ravel() for name, array in self.trees._asdict().items()}
        return trees | {"judgement": as_numbers(self.state).ravel()}

    def restore(self, saved: Mapping[str, Array], columns: int) -> None:
        """`columns` is how many inputs and numbers a row has."""
        self.trees = Trees.empty(len(saved["columns"]) // DEPTH)
        as_numbers(self.state)[:] = saved["judgement"]
        for name, array in self.trees._asdict().items():
            array[:] = saved[name].reshape(array.shape)
        if ((self.trees.columns < 0) | (self.trees.columns >= SUMMARIES + columns)).any():
            raise ValueError("a tree asks for a column that there isn't")


def fit_trees(sources: TreeInputs, rows: TrainingRows, weights: Array, seen: int) -> Trees:
    """The rows' `x` is not used. The log has had `seen` rows, which also seeds the questions."""
    count, parts = len(weights), -(-len(weights) // ASKED_ROWS)
    order = np.argsort(np.arange(count) % parts, kind="stable")  # so that each part of the rows spans the whole log
    write_columns(TreeInputs(*(own.take(order, 0) for own in sources)), 0, table := sources.table(count))
    logits, clicks, others = levelled(rows, sources.logits), weights * rows.clicks, weights * rows.others
    outcomes = Outcomes(*(np.pad(own[order], (0, LANES)) for own in (logits, clicks, others)))

    trees = Trees.empty(TREES // (1 + (seen > LONG_LOG)))
    candidates, work = random_questions(table, len(trees.leaves), seen), TreeWork.of(count)
    for i, (columns, thresholds, leaves) in enumerate(zip(*trees, strict=True)):
        asked = pieces(count, parts)[i % parts]
        questions = Questions(candidates.columns[i], candidates.thresholds[i])
        grow(table, outcomes, (asked.start, asked.stop), questions, work, Questions(columns, thresholds), leaves)
    return trees


@kernel
def write_columns(sources: TreeInputs, first: int, table: Array) -> None:
    """Fill a table of [columns, rows], from this row of the sources on."""
    for r in range(min(table.shape[1], len(sources.logits) - first)):
        inputs, numbers = sources.inputs[first + r], sources.numbers[first + r]
        terms = ratios = novelties = least = most = np.float32(0)
        for i in range(U64(0), U64(len(inputs)), U64(INPUTS)):
            ratio = inputs[i + U64(1)]
            terms, ratios, novelties = terms + inputs[i], ratios + ratio, novelties + inputs[i + U64(2)]
            least, most = ratio if ratio < least else least, ratio if ratio > most else most
        logit = sources.logits[first + r] - sources.priors[first + r]
        for i, summary in enumerate((logit, terms, ratios, novelties, least, most)):
            table[i, r] = summary
        for i in range(len(inputs)):
            table[U64(SUMMARIES + i), r] = inputs[i]
        for i in range(len(numbers)):
            table[U64(SUMMARIES + len(inputs) + i), r] = numbers[i]


@kernel
def add_leaves(
    columns: Array, thresholds: Array, leaves: Array, sources: TreeInputs, table: Array, nodes: Array, sums: Array
) -> None:
    """A missing number is above no threshold."""
    for first in range(0, len(sums), BLOCK):
        write_columns(sources, first, table)
        rows = min(BLOCK, len(sums) - first)
        for tree in range(len(leaves)):
            for r in range(0, rows, LANES):
                node = splat(0)
                for level in range(DEPTH):
                    above = load(table, columns[tree, level] * BLOCK + r) > thresholds[tree, level]
                    node = 2 * node + where(above, 1, 0)
                store(nodes, r, node)
            for r in range(rows):
                sums[U64(first + r)] += leaves[tree, np.uint32(np.int32(nodes[r]))]
