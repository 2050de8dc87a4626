"""What a server answers with: one unnamed model, or any number of named ones."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from onlinectr.errors import DataError
from onlinectr.logs.outputs.prometheus import Metric, exposition
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.serving.scoring.shared_parser import SharedParser
from onlinectr.serving.server.counters import ModelCounts
from onlinectr.serving.server.served import ServedModel
from onlinectr.support.wording import listed, quoted

Json = dict[str, Any]


class CountedModel(WatchedModel[ServedModel]):
    """A watched model with the counts that last from one checkpoint to the next."""

    def __init__(self, path: str, workers: int) -> None:
        self.counts = ModelCounts(workers)
        super().__init__(path, functools.partial(ServedModel, self.counts))
        self.on_failure = self.counts.add_failed_load

    def metrics(self) -> list[Metric]:
        return [*self.counts, *self.current]


class UnnamedScorer:
    def __init__(self, model: CountedModel) -> None:
        self.model = model
        self.watched = [model]

    def predict(self, body: bytes) -> Json:
        served = self.model.current
        answer = served.answer(body, served.request.read)
        if served.request.option("models"):
            raise DataError("the request lists models, but this scorer's one model has no name")
        self.model.counts.add_scores(answer["probabilities"])
        return answer

    def health(self) -> Json:
        return {"ready": True, "model": self.model.current.id}

    def describe(self) -> Json:
        return self.model.current.describe()

    def metrics(self, of_requests: Iterable[Metric]) -> bytes:
        return exposition({self.model.path: [*of_requests, *self.model.metrics()]})


class NamedScorer:
    def __init__(self, models: Mapping[str, CountedModel]) -> None:
        self.models = models
        self.watched = list(models.values())
        self.connect(self.newest())

    def newest(self) -> dict[str, ServedModel]:
        return {name: model.current for name, model in self.models.items()}

    def connect(self, served: dict[str, ServedModel]) -> None:
        """Make a parser for these checkpoints, whose columns may differ from those of the ones before."""
        self.served = served
        self.parser = SharedParser([one.schema for one in served.values()])
        self.readers = {name: self.parser.reader_for(one.request, one.schema) for name, one in served.items()}

    def predict(self, body: bytes) -> Json:
        newest = self.newest()
        if newest != self.served:
            self.connect(newest)
        self.parser.request.read(body)
        names = dict.fromkeys(self.parser.request.option("models") or self.models)
        answers = {name: self.answer(name, body) for name in names}
        for name, answer in answers.items():
            self.models[name].counts.add_scores(answer["probabilities"])
        return {"models": answers}

    def answer(self, name: str, body: bytes) -> Json:
        if name not in self.models:
            raise DataError(f"there is no model {quoted(name)}: the models are {listed(self.models)}")
        try:
            return self.served[name].answer(body, self.readers[name])
        except DataError as error:
            raise type(error)(f"model {name}: {error}") from None

    def health(self) -> Json:
        return {"ready": True, "models": {name: served.id for name, served in self.newest().items()}}

    def describe(self) -> Json:
        return {"models": {name: served.describe() for name, served in self.newest().items()}}

    def metrics(self, of_requests: Iterable[Metric]) -> bytes:
        return exposition({"": of_requests} | {name: model.metrics() for name, model in self.models.items()})


HttpScorer = UnnamedScorer | NamedScorer


def load_scorer(paths: Mapping[str, str], workers: int) -> HttpScorer:
    """`paths` has the models' files by name. An unnamed model's name is empty."""
    models = {name: CountedModel(path, workers) for name, path in paths.items()}
    return UnnamedScorer(models[""]) if "" in models else NamedScorer(models)
