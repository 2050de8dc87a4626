"""Makes the learning loop that a run of `fit` calls for."""

from collections.abc import Callable

from onlinectr.checks.noise.guard import NoGuard, guard_for
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.training.conversions.conversion_loop import ConversionLoop
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.loop import LearningLoop


def loop_for(
    model: Model,
    saved: SavedComponents,
    config: Config,
    conversions: Conversions | None,
    keep_cells: bool,
    can_restart: Callable[[], bool] = lambda: False,
) -> tuple[LearningLoop, NoGuard]:
    """The loop and its guard. Late conversions have a guard of their own, since new rows have no labels to judge."""
    if conversions:
        guard = NoGuard(Saved())
        return ConversionLoop(model, saved, config, guard, can_restart, conversions), guard
    guard = guard_for(model, saved, config, keep_cells)
    return LearningLoop(model, saved, config, guard, can_restart), guard
