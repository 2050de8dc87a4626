"""A model file that is being replaced, checkpoint by checkpoint."""

import logging

from onlinectr import store
from onlinectr.errors import ModelError
from onlinectr.model import Model
from onlinectr.sources.generations import Stamp

log = logging.getLogger(__name__)


class Watched:
    def __init__(self, path: str) -> None:
        self.path = path
        self.stamp = self.stamp_now()  # before loading, or a checkpoint in between would be missed
        self.model = store.load(path)

    def stamp_now(self) -> Stamp | None:
        try:
            return Stamp.of(self.path)
        except OSError:
            return None

    def newest(self) -> Model:
        """The last good checkpoint."""
        if (stamp := self.stamp_now()) != self.stamp:
            self.stamp = stamp
            try:
                model = store.load(self.path)
                if model.schema != self.model.schema:
                    raise ModelError(f"{self.path} now has other columns, and needs a restart to be taken up")
                self.model = model
            except ModelError as error:
                log.warning("%s; going on with the model before", error)
        return self.model
