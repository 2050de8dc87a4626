"""Tells sampling weights from a leak. They give the label away too, but a model without them is far too high."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError


class RangeByLabel:
    """The lowest and highest number of one column among the clicks, and among the other rows. NaN if one is missing."""

    def __init__(self) -> None:
        self.lowest = np.full(2, np.inf)  # by label
        self.highest = np.full(2, -np.inf)

    def add(self, numbers: Array, labels: Array) -> None:
        for label in range(2):
            own = numbers[(labels > 0) == label]
            self.lowest[label] = own.min(initial=self.lowest[label])
            self.highest[label] = own.max(initial=self.highest[label])

    def refuse_weights(self, title: str) -> None:
        """Raise an error if the column shows that every click was kept, and only a sample of the other rows."""
        (lowest, of_clicks), (highest, highest_of_clicks) = self.lowest, self.highest
        if not 0 < of_clicks == highest_of_clicks <= 1:
            return
        if lowest >= of_clicks and highest > of_clicks:
            meaning = f"a sampling weight, give --weight {title}"
        elif of_clicks == 1 and 0 < lowest == highest < 1:
            meaning = f"the share of such rows that were kept, give --negative-rate {lowest:g} --ignore {title}"
        else:
            return
        others = f"{lowest:g}" if lowest == highest else f"{lowest:g} to {highest:g}"
        raise UsageError(
            f"the column {title!r} is {of_clicks:g} for clicks and {others} for the other rows. If it is {meaning}. "
            f"If not, it gives the label away: give --ignore {title}"
        )
