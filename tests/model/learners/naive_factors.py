"""The factorised learners from their equations, in float64. Every slope is a finite difference of the logit."""

import itertools
import math

import numpy as np

COOLING = 300


def slopes(logit, numbers):
    """Of `logit()`, in each element of an array that it reads."""
    found = np.zeros(numbers.shape)
    for at in np.ndindex(numbers.shape):
        middle = numbers[at]
        numbers[at] = middle + 1e-6
        above = logit()
        numbers[at] = middle - 1e-6
        found[at] = (above - logit()) / 2e-6
        numbers[at] = middle
    return found


class Weights:
    """Numbers that share a learning rate. Their evidence is a mean over `size` slopes."""

    def __init__(self, start, first_rate, size=None):
        self.numbers, self.first_rate, self.evidence = np.array(start, float), first_rate, 0.0
        self.size = size or self.numbers.size

    def rate(self):
        return self.first_rate / math.sqrt(1 + COOLING * self.first_rate * self.evidence)


class Fm:
    """A row is a list of (field, feature, value); `start` gives a feature's first vector."""

    def __init__(self, fields, start, first_rate):
        self.fields, self.start, self.first_rate = fields, start, first_rate
        self.vectors, self.dense = {}, []

    def pooled(self, row):
        pooled = np.zeros((self.fields, len(self.start(0))))
        for field, feature, x in row:
            pooled[field % self.fields] += x * self.vectors[feature].numbers
        return pooled

    def logit(self, row):
        return sum(a @ b for a, b in itertools.combinations(self.pooled(row), 2))

    def learn(self, row, offset, y):
        own = [self.vectors.setdefault(key, Weights(self.start(key), self.first_rate)) for _, key, _ in row]
        logit = offset + self.logit(row)
        p = 1 / (1 + math.exp(-logit))
        steps = [(weights, slopes(lambda: self.logit(row), weights.numbers)) for weights in own + self.dense]
        damping = 1 + p * (1 - p) * sum(weights.rate() * (slope**2).sum() for weights, slope in steps)
        self.note(row, (y - p) / damping)
        for weights, slope in steps:
            weights.numbers += weights.rate() * slope * (y - p) / damping
            weights.evidence += (slope**2).sum() / weights.size * p * (1 - p) / damping
        return logit

    def note(self, row, error):
        pass


class Ffm(Fm):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.log_gains, self.pending, self.squares = np.zeros((3, self.fields, self.fields))
        self.rows = 0

    def logit(self, row):
        v = self.pooled(row).reshape(self.fields, -1, self.fields, 4)
        pairs = itertools.combinations(range(self.fields), 2)
        return sum(math.exp(self.log_gains[a, b]) * (v[a, :, b] * v[b, :, a]).sum() for a, b in pairs)

    def note(self, row, error):
        self.pending += error * slopes(lambda: self.logit(row), self.log_gains)
        self.rows += 1
        if self.rows % 128 == 0:
            self.squares += self.pending**2
            self.log_gains += 0.2 * self.pending / np.sqrt(0.01 + self.squares)
            self.pending[:] = 0


class DeepFm(Fm):
    def __init__(self, *arguments, inner, outer):
        super().__init__(*arguments)
        self.inner = [Weights([*unit, 0], 0.03, len(unit)) for unit in inner]
        self.outer = [Weights([u], 0.1) for u in outer]
        self.dense = self.inner + self.outer

    def logit(self, row):
        inputs = np.append(self.pooled(row), 1)
        units = (u.numbers[0] * max(0, w.numbers @ inputs) for w, u in zip(self.inner, self.outer, strict=True))
        return super().logit(row) + sum(units)
