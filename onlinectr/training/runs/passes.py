"""More passes over the same rows, for as long as the hold-out gains."""

from collections.abc import Callable, Iterator
from typing import Any

from onlinectr.model.model import Model
from onlinectr.model.steps import assess, score, train
from onlinectr.support.routing import Routed
from onlinectr.training.stages.stream import TrainingStream


def more_passes(
    model: Model, stream: TrainingStream, rows: Callable[[str], Iterator[Routed]], most: int
) -> dict[str, Any]:
    """Leave the model as it was after its best pass. Its progressive metrics stay those of the first."""

    def loss() -> float:
        tally = assess(model, score(model.predict, stream.held)).whole
        return tally.loss / (tally.weight or 1)

    losses, best = [loss()], 1
    for number in range(2, most + 1):
        before = {name: array.copy() for name, array in model.live_arrays().items()}
        with model.another_pass():
            for _ in train(model, rows(f"pass {number}")):
                pass
        losses.append(loss())
        improved = losses[-1] < losses[-2]
        for name, array in model.live_arrays().items():
            if not improved or name.startswith("progressive."):
                array[...] = before[name]
        if not improved:
            break
        best = number
    return {"kept": best, "holdout_logloss": losses}
