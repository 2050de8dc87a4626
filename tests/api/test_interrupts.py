"""An interrupt or an exception leaves a whole model."""

import copy
import signal
import threading

import numpy as np
import pytest

import onlinectr
from onlinectr.model.learners.head.trainer import Trainer
from onlinectr.training.row_learner import RowLearner


def assert_whole(model, frame, tmp_path):
    rows = frame[:20].to_dict("records")
    predictions = model.predict(rows)
    assert [model.predict_one(row) for row in rows] == pytest.approx(predictions, abs=1e-6)
    model.save(tmp_path / "m", overwrite=True)
    assert np.array_equal(onlinectr.load(tmp_path / "m").predict(rows), predictions)
    assert np.isfinite(model.learn(frame[3000:])).all()


def test_ctrl_c_in_a_refit_comes_after_the_batch(frame, tmp_path, monkeypatch):
    model = onlinectr.fit(frame[:1000], bits=12)
    twin = copy.deepcopy(model)
    twin.learn(frame[1000:2000])
    end_epoch = Trainer.end_epoch
    signals = [signal.SIGINT]

    def interrupted(*arguments):
        if signals:
            signal.pthread_kill(threading.main_thread().ident, signals.pop())
        return end_epoch(*arguments)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Trainer, "end_epoch", interrupted)
        model.learn(frame[1000:2000])
    assert np.array_equal(model.predict(frame), twin.predict(frame))
    assert_whole(model, frame, tmp_path)


@pytest.mark.parametrize("by_row", [False, True])
def test_an_exception_in_a_refit_takes_the_head_back(frame, tmp_path, monkeypatch, by_row):
    model = onlinectr.fit(frame[:2000], bits=12)
    crosses = model.inspect()["found_crosses"]

    def half_done(trainer, *_):
        trainer.features.set_found([])
        raise MemoryError

    with monkeypatch.context() as patched, pytest.raises(MemoryError):
        patched.setattr(Trainer, "end_epoch", half_done)
        rows = frame[2000:3000].to_dict("records")
        list(map(model.learn_one, rows)) if by_row else model.learn(rows)
    assert model.inspect()["found_crosses"] == crosses != []
    assert_whole(model, frame, tmp_path)


def test_an_interrupted_row_is_finished(frame):
    """A list column puts calls in Python among the recorded ones. Each of those is interrupted in turn."""
    model = onlinectr.fit(frame[:1000], bits=12, multi="C21")
    rows = iter(frame[1000:].to_dict("records"))
    for _ in range(2):
        model.learn_one(next(rows))
    twin = copy.deepcopy(model)
    learner: RowLearner = model._online.learner
    in_python = [at for at, call in enumerate(learner.calls) if not hasattr(call, "calls")]
    assert in_python

    for at in in_python:

        def interrupt_once(call=learner.calls[at], signals=[KeyboardInterrupt]):  # noqa: B006
            if signals:
                raise signals.pop()
            call()

        learner.calls[at] = interrupt_once
        row = next(rows)
        with pytest.raises(KeyboardInterrupt):
            model.learn_one(row)
        twin.learn_one(row)
    assert model.progressive == twin.progressive
    assert np.array_equal(model.predict(frame), twin.predict(frame))
