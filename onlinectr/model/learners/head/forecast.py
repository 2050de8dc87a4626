"""Forecasting the head's intercept for the next epoch, where the click rate has moved for good.

The regression has one intercept for the whole sample. What it leaves in each block of epochs is taken as a random walk,
plus good and bad days, plus chance: the local level model (Durbin and Koopman 2012, "Time Series Analysis by State
Space Methods"). A Kalman filter runs for each pair of the first two variances, and their forecasts are averaged by
likelihood. A log that only has good and bad days gets a forecast of 0.
"""

import numpy as np

from onlinectr.batch import Array

SPREADS = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.5])  # standard deviations, in logits
STEPS, DAYS = (grid.ravel() ** 2 for grid in np.meshgrid(SPREADS, SPREADS))
FREEDOM = 4  # of Student's t, so that one wild block decides nothing


def forecast(residuals: Array, curvatures: Array, ends: Array) -> float:
    """From each row's derivative of the log-likelihood in its logit, and its curvature, and where blocks end."""
    g, h = (np.add.reduceat(own, np.append(0, ends[:-1]), dtype=float) for own in (residuals, curvatures))
    level, variance, likelihood = np.zeros((3, len(STEPS)))
    for seen, chance in zip((g / (h + 1)).clip(-2, 2), 1 / (h + 1), strict=True):
        variance = variance + STEPS
        error, spread = seen - level, variance + DAYS + chance
        likelihood -= (np.log(spread) + (FREEDOM + 1) * np.log1p(error * error / spread / FREEDOM)) / 2
        level, variance = level + error * variance / spread, variance * (1 - variance / spread)
    weights = np.exp(likelihood - likelihood.max())
    return float((weights * level).sum() / weights.sum())
