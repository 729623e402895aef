"""Reading the log of `ctx serve --log`, for one agent's run of the usual length and for one ten times as long."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import inputs
from benchmarks.speed import Row
from benchmarks.timing import program
from ctxcli.serve.log import LogWriter

USUAL_REQUESTS = 215
_COMMANDS = (["count"], ["audit"], ["show", "00000000"], ["replay", "-s", "auto", "--stable", "--max-tokens", 60_000])


class _Used(NamedTuple):
    cpu_seconds: float
    memory_and_disk_mb: float  # peak memory, plus all that it wrote


def write_log(folder: Path, requests: int, clock: bool) -> Path:
    """Anthropic's format, in which the cache breakpoint moves at every turn. One request in 20 is refused at first."""
    steps, log = inputs.agent_steps(700 * requests)[: requests + 1], folder / f"proxy-log-{requests}-{clock}"
    writer, tokens = LogWriter(log), 3000
    for turn in range(1, len(steps)):
        request, later = (inputs.REQUEST_BODIES["Anthropic"](part) for part in (steps[:turn], steps[turn : turn + 1]))
        request["system"] = f"You are a coding agent. It is {20 * turn * clock:06d}."
        added = len(steps[turn - 1][-1]) // 3
        usage = {"input_tokens": 3, "cache_read_input_tokens": tokens, "cache_creation_input_tokens": added}
        if clock:
            usage = {"input_tokens": 3, "cache_creation_input_tokens": tokens + added}
        response = {"id": f"msg_{turn}", "type": "message", **later["messages"][1], "usage": usage}
        if turn % 20 == 0:
            writer.write({"timestamp": 1_790_000_000 + 20 * turn - 5, "status": 529, "request": request})
        writer.write({"timestamp": 1_790_000_000 + 20 * turn, "status": 200, "request": request, "response": response})
        tokens += added
    writer.close()
    return log


def _used(command: list[str]) -> _Used:
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        peak = 0
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        used = _Used(sum(process.cpu_times()[:2]), (peak + process.io_counters().write_bytes) / 1e6)
    assert process.returncode == ("show" in command)  # which finds nothing, and so reads all
    return used


def reading(folder: Path, logs: Path | None) -> Iterator[Row]:
    for clock in (False, True):
        usual, long = (write_log(folder, USUAL_REQUESTS * times, clock) for times in (1, 10))
        small, large = (next(log.iterdir()).stat().st_size / 1e6 for log in (usual, long))
        beside, most = f"{small:.1f} MB", 1.1 * large / small
        for command in _COMMANDS:
            few, many = (_used(program("ctx", *command, log, "--jobs", 1)) for log in (usual, long))
            job = f"{command[0]}, {large:.1f} MB{', a clock in the prompt' * clock}"
            yield Row(job, many.cpu_seconds, beside, few.cpu_seconds, most)
            yield Row("its memory and disk", many.memory_and_disk_mb, beside, few.memory_and_disk_mb, most, "MB")
