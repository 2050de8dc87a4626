import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onlinectr


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.usefixtures("frequent_switches")
def test_predicting_beside_a_thread_that_learns_harms_neither(frame):
    requests = frame[-200:].drop(columns="click")
    row = requests.iloc[0].to_dict()

    def learn_the_rest(model):
        for start in range(500, 4500, 250):
            model.learn(frame[start : start + 240])
            for one in frame[start + 240 : start + 250].to_dict("records"):
                model.learn_one(one)

    shared, alone = (onlinectr.fit(frame[:500], bits=16) for _ in range(2))
    learn_the_rest(alone)
    answers = []
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(learn_the_rest, shared)
        while not learning.done():
            answers.append([*shared.predict(requests), shared.predict_one(row), *shared.rank(row, [{}, {}])])
        learning.result()

    answers = np.array(answers)
    assert ((answers > 0) & (answers < 1)).all()
    assert answers[:, :200].mean(axis=1) == pytest.approx(frame["click"].mean(), rel=0.5)
    assert np.array_equal(shared.predict(requests), alone.predict(requests))
    assert shared.predict_one(row) == alone.predict_one(row)


@pytest.mark.usefixtures("frequent_switches")
def test_explaining_and_inspecting_are_safe_while_another_thread_finds_crosses(frame):
    model = onlinectr.fit(frame[:500], bits=12)
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(lambda: [model.learn(frame[start : start + 100]) for start in range(500, 5000, 100)])
        while not learning.done():
            assert model.explain(frame.iloc[0])["parts"]
            assert model.inspect(frame[:50])["features"]
        learning.result()
    assert model.inspect()["found_crosses"]
