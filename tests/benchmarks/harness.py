"""Timing, memory and table rows for the benchmarks."""

import importlib
import json
import subprocess
import sys
import time
import tracemalloc
from statistics import median


def seconds(function, repeats=5, budget=6.0):
    """The best time of up to `repeats` calls, and of as many as fit in a quarter second."""
    times = []
    while (len(times) < repeats and sum(times) < budget) or sum(times) < 0.25:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def in_turns(functions, rounds):
    """Each call's median seconds, and its median ratio to the first call of the same round.

    Taking turns cancels the drift of a shared machine, which hides small differences.
    """
    times = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    first = next(iter(times.values()))
    return {
        name: (median(own), median(a / b for a, b in zip(own, first, strict=True)))
        for name, own in times.items()
    }


def allocated(function):
    """The most megabytes that a call holds at once, beyond what existed before it."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def isolated(function, *args):
    """Call a module's function in a new process: its JSON result, and peak resident megabytes."""
    code = (
        f"import json, {function.__module__} as m; r = m.{function.__name__}(*{args!r}); "
        "peak = [line for line in open('/proc/self/status') if line.startswith('VmHWM')]; "
        "print(json.dumps([r, int(peak[0].split()[1]) / 1e3]))"
    )
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def peer(module):
    """The module, if it is installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"({module} is not installed, so it is not timed)")
        return None


def table(title, *columns):
    """Start a Markdown table."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells):
    text = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(text)} |", flush=True)
