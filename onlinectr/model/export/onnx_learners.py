"""Each kind of linear learner's part of the ONNX graph, from its entry in the JSON export. See docs/export.md."""

from typing import NamedTuple

import numpy as np

from onlinectr.model.features.transform import Entry
from onlinectr.model.graph.builder import Tensor
from onlinectr.model.graph.weights import GraphWeights, LookedUp, SlotTable
from onlinectr.model.learners.linear.adpredictor import MAX_T, cdf

UNLEARNED = {"weights": 0, "precisions": 0, "ratios": 0, "novelties": 1}  # the entries of a slot that isn't listed
STEPS = 4096  # intervals in the table of logits, which is more exact in the tails than Erf in float32


class RowContext(NamedTuple):
    """What a head gives its learners: float32 [1 or n]."""

    ages: Tensor
    shifts: Tensor  # of the prior logit
    priors: Tensor  # with those shifts


class MemberLogits(NamedTuple):
    logits: Tensor
    effects: Tensor | None = None  # what it adds to the head's logit directly


def slot_table(member: Entry) -> SlotTable:
    names = [name for name in UNLEARNED if name in member]
    return SlotTable(member["slots"], {name: member[name] for name in names}, UNLEARNED)


def logistic(member: Entry, weights: GraphWeights, rows: RowContext | None) -> MemberLogits:
    (logits,) = weights.sums(lambda found: [found.times(found["weights"])])
    return MemberLogits(logits + (rows.shifts + member["bias"] if rows else member["bias"]))


def probit(member: Entry, weights: GraphWeights, rows: RowContext | None) -> MemberLogits:
    if rows and "coefficients" in member:
        return counting_probit(member, weights, rows)

    def terms(found: LookedUp) -> list[Tensor]:
        r = found.times(1 / (found["precisions"] + found.by_field(member["priors"])))
        return [r * found["weights"], found.times(r)]

    mean, variance = weights.sums(terms)
    return MemberLogits(probit_logits(mean + member["bias"], variance + (1 + member["bias_variance"])))


def counting_probit(member: Entry, weights: GraphWeights, rows: RowContext) -> MemberLogits:
    """AdPredictor under a head."""

    def terms(found: LookedUp) -> list[Tensor]:
        prior, mu = member["priors"], member["prior_means"]
        a, b, c = map(found.by_field, member["coefficients"].T)
        d, e = map(found.by_field, member["fresh_coefficients"].T)
        r = 1 / (found["precisions"] + found.by_field(prior))
        mean = r * (found["weights"] + found.by_field(prior * mu))
        deviation = found.times(mean - found.by_field(member["centres"]))
        ratio = found.times(found["ratios"], lambda x: x.clip(-1, 1))
        novelty = found.times(found["novelties"], lambda x: abs(x).minimum(1))
        effect = a * deviation + b * ratio + c * novelty
        return [found.times(mean), found.times(r, lambda x: x * x), effect, d * deviation + e * novelty]

    mean, variance, effects, fresh_effects = weights.sums(terms)
    offsets = rows.priors / (rows.priors * rows.priors * 0.385 + 6.48).op("Sqrt").op("Sqrt")
    logits = probit_logits(mean + (offsets + member["bias"]), variance + (1 + member["bias_variance"]))
    return MemberLogits(logits, effects + fresh_effects / (rows.ages / member["fresh_age"] + 1))


def probit_logits(mean: Tensor, variance: Tensor) -> Tensor:
    grid = np.linspace(-MAX_T, MAX_T, STEPS + 1)
    logits = np.log(cdf(grid) / cdf(-grid))
    slopes = np.append(np.diff(logits) / np.diff(grid), 0)
    t = (mean / variance.op("Sqrt")).clip(-MAX_T, MAX_T)
    intervals = ((t + MAX_T) * (STEPS / 2 / MAX_T)).astype(np.int64)
    intercepts = intervals.look_up((logits - slopes * grid).astype(np.float32))
    return intercepts + t * intervals.look_up(slopes.astype(np.float32))


LINKS = {"logistic": logistic, "probit": probit}
