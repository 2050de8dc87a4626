import ast
import subprocess
import sys
from pathlib import Path


def test_a_short_seeded_run_with_bounds_checks():
    command = [sys.executable, "-m", "bench.fuzz", "600", "0", "300"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = ast.literal_eval(done.stdout)
    assert counts["read"] > 100
    assert counts["read"] + counts["refused"] == 300
