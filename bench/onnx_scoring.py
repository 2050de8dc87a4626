"""An ONNX export in onnxruntime on one thread, beside Vowpal Wabbit's Python binding on the same simulated rows.

python -m bench.onnx_scoring [--rows 10000000]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import onlinectr
from bench.harness import log, table
from bench.serving import AD, CANDIDATES, REQUESTS, wabbit_microseconds
from tests.model.export.onnx_scoring import columns_of, session_of


def requests(model: Path) -> list[dict]:
    """A context's columns have one value."""
    columns = columns_of(model, log(CANDIDATES * REQUESTS))
    return [
        {name: values[first : first + (CANDIDATES if name in AD else 1)].copy() for name, values in columns.items()}
        for first in range(0, CANDIDATES * REQUESTS, CANDIDATES)
    ]


def measure(rows: int, folder: Path) -> list[str]:
    model, graph = folder / f"{rows}.model", folder / f"{rows}.onnx"
    fitted = onlinectr.fit(log(rows))
    fitted.save(model)
    fitted.export(graph)
    began = time.perf_counter()
    session = session_of(graph)
    loading = time.perf_counter() - began
    times = []
    for request in requests(model) * 4:
        began = time.perf_counter()
        session.run(None, request)
        times.append(time.perf_counter() - began)
    median, wabbit = statistics.median(times) * 1e6, wabbit_microseconds()
    sizes = [f"{path.stat().st_size / 1e6:.1f}" for path in (model, graph)]
    return [f"{rows:,}", *sizes, f"{loading:.2f}", f"{median:,.0f}", f"{wabbit:,.0f}", f"{median / wabbit:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(rows, Path(folder)) for rows in (10_000, parser.parse_args().rows)]
    table(["rows", "model, MB", "ONNX, MB", "load, s", "200 candidates, µs", "Vowpal Wabbit, µs", "ratio"], rows)


if __name__ == "__main__":
    main()
