"""The linear learners in float64, from the papers.

A row is (features, y), where features is a list of (slot, x). All of a row's features read the state from before it;
where two share a slot, the later one's update stays.
"""

import math
from collections import defaultdict
from statistics import NormalDist

NORMAL = NormalDist()


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def ftrl(rows, alpha, beta, l1, l2, fade=lambda at: 1):
    """`fade(at)` multiplies z and the root of n after row `at`."""
    state = defaultdict(lambda: (0.0, 0.0))

    def weight(z, n):
        return 0.0 if abs(z) <= l1 else -(z - math.copysign(l1, z)) / (l2 + (beta + math.sqrt(n)) / alpha)

    for at, (features, y) in enumerate(rows):
        read = [(slot, x, *state[slot]) for slot, x in features]
        p = sigmoid(sum(weight(z, n) * x for _, x, z, n in read))
        yield p
        for slot, x, z, n in read:
            g = (p - y) * x
            state[slot] = z + g - weight(z, n) * (math.sqrt(n + g * g) - math.sqrt(n)) / alpha, n + g * g
        if (factor := fade(at)) != 1:
            state.update({slot: (z * factor, n * factor**2) for slot, (z, n) in state.items()})


def adpredictor(rows, prior, fade=lambda at: 1):
    """`prior(slot)` is a variance, and `fade(at)` multiplies the evidence after row `at`. Yields p and sum x^2 r."""
    beliefs = {}
    for at, (features, y) in enumerate(rows):
        read = [(slot, x, *beliefs.get(slot, (0.0, prior(slot)))) for slot, x in features]
        variance = sum(x * x * r for _, x, _, r in read)
        mean, spread, s = sum(x * m for _, x, m, _ in read), math.sqrt(1 + variance), 2 * y - 1
        yield NORMAL.cdf(mean / spread), variance
        t = s * mean / spread
        v = NORMAL.pdf(t) / NORMAL.cdf(t)
        for slot, x, m, r in read:
            beliefs[slot] = m + s * x * r * v / spread, r * (1 - x * x * r * v * (v + t) / spread**2)
        if (factor := fade(at)) != 1:
            for slot, (m, r) in beliefs.items():
                precision = 1 / prior(slot) + factor * (1 / r - 1 / prior(slot))
                beliefs[slot] = factor * m / r / precision, 1 / precision


def constant(rows):
    clicks = 0
    for seen, (_, y) in enumerate(rows):
        yield (clicks + 0.5) / (seen + 1)
        clicks += y


def sgd(rows, prior_logits, alpha, beta, l2):
    state = defaultdict(lambda: (0.0, 0.0))
    for (features, y), base in zip(rows, prior_logits, strict=True):
        read = [(slot, x, *state[slot]) for slot, x in features]
        p = sigmoid(base + sum(w * x for _, x, w, _ in read))
        yield p
        for slot, x, w, n in read:
            g = (p - y) * x
            rate = alpha / (beta + math.sqrt(n + g * g))
            state[slot] = (w - rate * g) / (1 + rate * l2 * x * x), n + g * g


def click_statistics(rows, labels, fades, fields):
    """A row is a list of (field, slot, x), the bias first. Yields each field's log-odds ratio and novelty."""
    counts = defaultdict(lambda: (0.0, 0.0))
    for features, y, fade in zip(rows, labels, fades, strict=True):
        clicks, others = counts[features[0][1]]
        rate, sums = (clicks + 0.5) / (clicks + others + 1), [[0, 0] for _ in range(fields)]
        read = [(field, slot, x, *counts[slot]) for field, slot, x in features]
        for field, _, x, k, m in read[1:]:
            sums[field - 1][0] += x * (math.log((k + rate) / (m + 1 - rate)) - math.log(rate / (1 - rate)))
            sums[field - 1][1] += x / (1 + k + m)
        yield sums
        counts.update({slot: (k + y, m + 1 - y) for _, slot, _, k, m in read})
        counts.update({slot: (k * fade, m * fade) for slot, (k, m) in counts.items()})
