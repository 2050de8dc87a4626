"""Growing one oblivious tree on the residuals of some rows.

Each level takes the best of a few random questions (Geurts et al. 2006, "Extremely randomized trees"), which keeps the
trees smooth. A question is whether a column is above a threshold, which a missing number never is. With G and H the
sums of the residuals and the curvatures in a node, the best one has the greatest sum of G^2 / (H + PENALTY) over the
nodes that it makes. Eight questions are tried at once, one in each lane.
"""

from typing import NamedTuple, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.contract import random_words
from onlinectr.model.learners.maths import sigmoid
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.vectors import LANES, load, splat, store

DEPTH, STEP, PENALTY = 6, 0.12, 10.0
TRIES, CUTS = 12, 2  # a level tries so many columns, and so many thresholds of each
QUESTIONS = TRIES * CUTS  # a whole number of vectors
QUANTILES, QUANTILE_ROWS = 32, 2048  # of a column, which give its thresholds
BITS = (np.arange(2**LANES)[:, None] >> np.arange(LANES)[::-1] & 1).astype(np.float32)  # each byte's, high to low


class Questions(NamedTuple):
    columns: Array  # int64
    thresholds: Array  # float32


class Outcomes(NamedTuple):
    """float32 for each row, and then a vector of zeros."""

    logits: Array  # each tree is added to them
    clicks: Array  # the row's weight as a click
    others: Array


class TreeWork(NamedTuple):
    g: Array  # float32, as long as the outcomes: the residuals
    h: Array  # and the curvatures
    nodes: Array  # uint8 [rows]
    answers: Array  # uint8 [QUESTIONS / LANES, rows]: a bit for each question
    totals: Array  # float32 [nodes, 2]: G and H
    above: Array  # float32 [nodes, 2, QUESTIONS]: the same, of the rows that answer yes

    @classmethod
    def of(cls, rows: int) -> Self:
        g, h = np.empty((2, rows + LANES), np.float32)
        nodes, answers = np.empty(rows, np.uint8), np.empty((QUESTIONS // LANES, rows), np.uint8)
        totals, above = np.empty((2**DEPTH, 2), np.float32), np.empty((2**DEPTH, 2, QUESTIONS), np.float32)
        return cls(g, h, nodes, answers, totals, above)


def random_questions(table: Array, trees: int, seed: int) -> Questions:
    """[trees, DEPTH, QUESTIONS], about a table of [columns, rows]. Each level tries the first column."""
    ordered = np.sort(np.nan_to_num(table[:, :: table.shape[1] // QUANTILE_ROWS + 1], nan=-3e38))
    quantiles = ordered.take(np.arange(1, QUANTILES + 1) * (ordered.shape[1] - 1) // QUANTILES, 1)
    varied = np.append(0, np.flatnonzero(quantiles[:, 0] < quantiles[:, -1]))

    words = random_words(trees * DEPTH * TRIES * (1 + CUTS), seed)
    draws = (words >> 33).astype(np.int64).reshape(trees, DEPTH, TRIES, 1 + CUTS)
    columns = varied[draws[..., 0] % len(varied)]
    columns[..., 0] = 0
    columns = columns.repeat(CUTS, 2)
    cuts = draws[..., 1:].reshape(columns.shape) % (QUANTILES - 1)
    return Questions(columns, quantiles[columns, cuts])


@inline
def find_residuals(outcomes: Outcomes, work: TreeWork) -> None:
    for r in range(0, len(work.nodes), LANES):
        p, clicks = sigmoid(load(outcomes.logits, r)), load(outcomes.clicks, r)
        weights = clicks + load(outcomes.others, r)
        store(work.g, r, clicks - weights * p)
        store(work.h, r, weights * p * (1 - p))


@inline
def sum_by_node(work: TreeWork, first: U64, end: U64) -> None:
    for node in range(len(work.totals)):
        work.totals[node, 0] = work.totals[node, 1] = 0
    for r in range(first, end):
        totals = work.totals[work.nodes[r]]
        totals[0] += work.g[r]
        totals[1] += work.h[r]


@inline
def append_answers(numbers: Array, threshold: float, answers: Array, first: U64, end: U64) -> None:
    """Shift each row's answer into its byte."""
    for r in range(first, end):
        answers[r] = 2 * answers[r] + (numbers[r] > threshold)


@inline
def ask(table: Array, questions: Questions, level: int, first: U64, end: U64, work: TreeWork) -> None:
    """Fill in the sums of the rows that answer yes."""
    for i in range(QUESTIONS):
        numbers = table[questions.columns[level, i]]
        append_answers(numbers, questions.thresholds[level, i], work.answers[i // LANES], first, end)
    for at in range(0, 2 * QUESTIONS << level, LANES):
        store(work.above, at, splat(0))
    for r in range(first, end):
        g, h, start = work.g[r], work.h[r], 2 * QUESTIONS * work.nodes[r]
        for vector in range(QUESTIONS // LANES):
            yes, at = load(BITS, LANES * work.answers[vector, r]), start + LANES * vector
            store(work.above, at, load(work.above, at) + yes * g)
            store(work.above, at + QUESTIONS, load(work.above, at + QUESTIONS) + yes * h)


@inline
def best_question(work: TreeWork, nodes: int, penalty: float) -> int:
    gains = scratch(QUESTIONS, np.float32)
    for i in range(0, QUESTIONS, LANES):
        gain = splat(0)
        for node in range(nodes):
            at = 2 * QUESTIONS * node + i
            yes_g, yes_h = load(work.above, at), load(work.above, at + QUESTIONS)
            no_g, no_h = work.totals[node, 0] - yes_g, work.totals[node, 1] - yes_h
            gain += yes_g * yes_g / (yes_h + penalty) + no_g * no_g / (max(no_h, 0) + penalty)
        store(gains, i, gain)
    best = 0
    for i in range(QUESTIONS):
        best = i if gains[i] > gains[best] else best
    return best


@inline
def split_totals(work: TreeWork, nodes: int, question: int) -> None:
    """Give the totals to the next level. Node n becomes 2 n and 2 n + 1, so the last goes first."""
    for node in range(nodes - 1, -1, -1):
        for i in range(2):
            whole, yes = work.totals[node, i], work.above[node, i, question]
            work.totals[2 * node, i] = whole - yes
            work.totals[2 * node + 1, i] = yes


@kernel
def grow(
    table: Array,
    outcomes: Outcomes,
    asked: tuple[int, int],
    questions: Questions,
    work: TreeWork,
    chosen: Questions,
    leaves: Array,
) -> None:
    """The `asked` range of rows chooses the questions, and all rows give the leaves."""
    first, end, nodes = U64(asked[0]), U64(asked[1]), work.nodes
    find_residuals(outcomes, work)
    for r in range(len(nodes)):
        nodes[r] = 0
    sum_by_node(work, first, end)
    for level in range(DEPTH):
        ask(table, questions, level, first, end, work)
        best = best_question(work, 1 << level, PENALTY * (end - first) / len(nodes))
        split_totals(work, 1 << level, best)
        chosen.columns[level] = column = questions.columns[level, best]
        chosen.thresholds[level] = threshold = questions.thresholds[level, best]
        append_answers(table[column], threshold, nodes, U64(0), U64(len(nodes)))
    sum_by_node(work, U64(0), U64(len(nodes)))
    for leaf in range(len(leaves)):
        leaves[leaf] = STEP * work.totals[leaf, 0] / (work.totals[leaf, 1] + PENALTY)
    for r in range(len(nodes)):
        outcomes.logits[r] += leaves[nodes[r]]
