"""Benchmarks and the simulated logs that they run on. Run each as `python -m bench.NAME`."""
