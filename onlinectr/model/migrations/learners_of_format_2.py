"""From format 2 to 3, for the learners: a model with a head gains a clock, level shifts and passing parts.

They start empty, so the model predicts as it did until it learns more.
"""

import math
from typing import Any

import numpy as np

from onlinectr.batch import Array

OLD_FACTS, NEW_FACTS = 7, 11  # of each row of the head's sample
OLD_SHIFT = 1  # the index of what the old level added to each logit


def state_origin(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """What was told from the shapes of tables, and from the last bit of beta, is now stated."""
    options = description["options"]
    own_linear = any(".linear." in name for name in tensors)
    ftrl_rates = 2 if np.shape(tensors.get("learners.ftrl.table", ()))[1:] == (4,) else 1
    if options["beta"] is not None:
        typed = float(f"{options['beta']:.15g}")
        if options["beta"] == math.nextafter(typed, 2) != typed:
            options["beta"], ftrl_rates = typed, 0
    tensors["origin"] = np.array([own_linear, ftrl_rates, *tensors.get("origin", [0])], np.int64)


def add_drift(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """To each AdPredictor that keeps click statistics."""
    for name in [name for name in tensors if name.startswith("learners.") and name.endswith(".params")]:
        owner = name.removesuffix("params")
        tensors[owner + "drift"] = np.zeros_like(tensors[name])
        tensors[owner + "centres"] = np.zeros(tensors[name].size // 4, np.float32)
        tensors[owner + "fresh_age"] = np.ones(1, np.float32)
        tensors[owner + "level"] = np.zeros((1, 13))
        tensors[owner + "level_runs"] = np.zeros((6, 8))


def replace_level(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The level's correction of the intercept becomes a passing part of the bias, which doesn't fade."""
    if "learners.head.level" not in tensors:
        return
    shift = tensors.pop("learners.head.level")[OLD_SHIFT]
    parts = np.zeros((8, 3), np.float32)
    parts[0] = 0, 1e-4, 0  # the field, a small variance, and the rate
    tensors["learners.head.passing_parts"] = parts
    tensors["learners.head.passing_slots"] = np.array([[shift, 0, 0]], np.float32)
    tensors["learners.head.passing_slots:touched"] = np.packbits([True])
    tensors["features.time"] = np.zeros((1, 7))
    tensors["features.time"][0, 4] = tensors["horizon.position"][0]  # the rows learned


def extend_training(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The sample's rows count as long ago. The next fit searches too, and so replaces that passing part."""
    if "training.state" not in tensors:
        return
    dispersion, next_fit, _, _ = tensors["training.state"]
    tensors["training.state"] = np.array([dispersion, next_fit, 0, 0, 0])
    del tensors["training.forecast"]
    old_facts = tensors["state.training.sample.facts"].reshape(-1, OLD_FACTS)
    facts = np.pad(old_facts, ((0, 0), (0, NEW_FACTS - OLD_FACTS)))
    facts[:, -1] = 1e30  # the age
    tensors["state.training.sample.facts"] = facts.ravel()
    tensors["state.training.snapshot.reading"] = np.zeros(2)


def keep_weights(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The model has taken its rows' weights as they are, and goes on doing so."""
    tensors["features.weight_extremes"] = np.ones((1, 2))


STEPS = keep_weights, state_origin, add_drift, replace_level, extend_training
