import numpy as np

from onlinectr.support import spool


def test_a_queue_keeps_its_order_across_memory_and_disk(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(spool.Spool, "segment_bytes", 5000)
    queue, popped = spool.Spool(), []
    for number in range(100):
        queue.push(np.full(50, number))
        if number % 3 == 2:
            popped.append(queue.pop())
    assert [item[0] for item in [*popped, *queue]] == list(range(100))
    assert len(queue) == 67
