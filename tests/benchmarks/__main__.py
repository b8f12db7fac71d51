"""Runs the `main` of each `bench_*.py`, or of those named: `python -m tests.benchmarks wide`."""

import importlib
import sys
from pathlib import Path

names = [path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")]
for name in sys.argv[1:] or sorted(names):
    print(f"\n## {name}")
    importlib.import_module(f"tests.benchmarks.bench_{name}").main()
