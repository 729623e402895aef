"""Times calls and whole processes, side by side."""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.1


class Measured(NamedTuple):
    seconds: float
    peak_mb: float  # of the largest single process


def program(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def best_of_calls(repeats: int, *calls: Callable[[], object]) -> list[float]:
    """The shortest time of each call. They take turns, so that a busy moment falls on all alike."""
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def best_of(repeats: int, *commands: Sequence[str]) -> list[float]:
    run = partial(subprocess.run, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return best_of_calls(repeats, *(partial(run, command) for command in commands))


def with_memory(command: Sequence[str]) -> Measured:
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, *(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            time.sleep(_SAMPLE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Measured(time.perf_counter() - start, peak / 1e6)
