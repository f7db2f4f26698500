"""Time each contender in a process of its own, under a cap on memory and time."""

import compileall
import contextlib
import json
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

MEMORY_CAP, TIME_CAP = 16e9, 100
QUIET = os.environ | {"TQDM_DISABLE": "1"}


class Case(NamedTuple):
    title: str
    setup: (
        Callable  # takes a scratch folder that lasts for the run; its result goes to each contender
    )
    contenders: dict  # name to function; the first is eofx
    input_bytes: int = 0  # if given, eofx's extra memory is reported as a multiple of this


def measure(case, name, folder):
    """In the child: the best of several runs, printed as each one ends."""
    data, function, times = case.setup(folder), case.contenders[name], []
    while len(times) < 2 or (sum(times) < 3 and len(times) < 30):
        started = time.perf_counter()
        score = function(data)
        times.append(time.perf_counter() - started)
        print(
            json.dumps({"seconds": min(times), "note": score if isinstance(score, str) else ""}),
            flush=True,
        )
        del score
        if times[0] > 25:
            break
    if case.input_bytes and name == next(iter(case.contenders)):
        tracemalloc.start()
        function(data)
        print(json.dumps({"extra": tracemalloc.get_traced_memory()[1] / case.input_bytes}))


def run_child(*arguments, source=None):
    """What the child reported, its peak resident memory, and why it was stopped, if it was.

    `source` is a folder with another eofx for it to import.
    """
    environment = QUIET if source is None else QUIET | {"PYTHONPATH": str(source)}
    command = [
        sys.executable,
        "-W",
        "ignore",
        str(Path(__file__).parent),
        "--child",
        *map(str, arguments),
    ]
    child = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
    started, result = time.monotonic(), {"peak": 0}
    while child.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            result["peak"] = max(
                result["peak"], *(p.memory_info().rss for p in [child, *child.children()])
            )
        if result["peak"] > MEMORY_CAP or time.monotonic() - started > TIME_CAP:
            result["stopped"] = (
                f"over {MEMORY_CAP / 1e9:g} GB"
                if result["peak"] > MEMORY_CAP
                else f"over {TIME_CAP} s"
            )
            child.kill()
        time.sleep(0.05)
    for line in child.communicate()[0].splitlines():
        if line.startswith("{"):
            result |= json.loads(line)
    return result


def export(revision, folder):
    """Write the package as it was at a git revision into the folder."""
    root = Path(__file__).parents[1]
    archive = subprocess.run(
        ["git", "archive", revision, "eofx"], cwd=root, check=True, capture_output=True
    )
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)


def against(sources, *arguments, rounds=2):
    """The best of some runs with each source, in turn, so that a slow spell hits them alike."""
    runs = [
        {name: run_child(*arguments, source=source) for name, source in sources.items()}
        for _ in range(rounds)
    ]
    return {
        name: min((run[name] for run in runs), key=lambda result: result.get("seconds", TIME_CAP))
        for name in sources
    }


def as_ratio(speedup):
    return f"{speedup:.1f}×" if speedup >= 0.95 else f"1/{1 / speedup:.1f}"


def row(case, results):
    """One line of a Markdown table."""
    ours = next(iter(results.values()))
    cells = []
    for name, result in results.items():
        if "seconds" not in result:
            cells.append(f"{name}: {result.get('stopped', 'failed')}")
            continue
        ratio = ""
        if result is not ours and "seconds" in ours:
            ratio = f" (**{as_ratio(result['seconds'] / ours['seconds'])}**)"
        memory = (
            f"{result['extra']:.2f}× input"
            if "extra" in result
            else f"{result['peak'] / 1e9:.2f} GB"
        )
        text = f"{result['seconds']:.3g} s{ratio}, {memory}, {result['note']}".removesuffix(", ")
        cells.append(text if result is ours else f"{name}: {text}")
    return f"| {case.title} | {cells[0]} | {'; '.join(cells[1:])} |"
