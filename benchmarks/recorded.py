"""Sums and the audit over Claude Code's recorded usage, beside ccusage or, without it, a bare loop."""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import orjson

from benchmarks import inputs
from benchmarks.speed import Row
from benchmarks.timing import best_of, program, with_memory

_BARE_LOOP = """
import orjson, pathlib, sys
tokens = {}
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    for line in path.open("rb"):
        if b'"usage"' in line and (event := orjson.loads(line))["type"] == "assistant":
            usage = event["message"]["usage"]
            tokens[event["message"]["id"]] = sum(n for name, n in usage.items() if name.endswith("_tokens"))
print('{"totals": {"totalTokens": %d}}' % sum(tokens.values()))
"""


def _session(pick: random.Random, start: float) -> Iterator[inputs.Json]:
    """As Claude Code writes it: a line for each block of a reply, each result twice, and progress in between."""
    session, parent, sent, read = f"{pick.getrandbits(128):032x}", None, 15_000, 0
    messages = [message for _ in range(4) for message in inputs.agent_run(pick)["messages"][1:]]
    for message in messages:
        start += pick.choice((3,) * 60 + (900,))
        text, lines = message["content"], list[inputs.Json]()
        if message["role"] == "assistant":
            call = message["tool_calls"][0]
            usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": sent - read}
            usage |= {"output_tokens": len(text) // 4, "service_tier": "standard"}
            reply = {
                "id": f"msg_{call['id']}",
                "role": "assistant",
                "model": "claude-sonnet-4-5-20250929",
                "usage": usage,
            }
            use = {
                "type": "tool_use",
                "id": call["id"],
                "name": "Read",
                "input": orjson.loads(call["function"]["arguments"]),
            }
            for block in ({"type": "text", "text": text}, use):
                lines.append({"type": "assistant", "requestId": call["id"], "message": {**reply, "content": [block]}})
            lines += [{"type": "progress", "data": {"type": "hook_progress", "hookName": "PostToolUse"}}] * 3
            read = sent
        elif message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
            lines.append({"type": "user", "message": {"role": "user", "content": [result]}, "toolUseResult": text})
        else:
            lines.append({"type": "user", "message": {"role": "user", "content": text}})
        sent += len(text) // 3
        at = datetime.fromtimestamp(start, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        for line in lines:
            common = {
                "parentUuid": parent,
                "cwd": "/srv/app",
                "sessionId": session,
                "version": "2.1.0",
                "timestamp": at,
            }
            yield {**common, "uuid": (parent := f"{pick.getrandbits(128):032x}"), **line}


def write_sessions(folder: Path, megabytes: int) -> Path:
    home, pick, written = folder / f"claude-{megabytes}", random.Random(megabytes), 0
    (home / "projects/app").mkdir(parents=True)
    while written < megabytes * 10**6:
        lines = (orjson.dumps(event) + b"\n" for event in _session(pick, 1_780_000_000 + written // 100))
        written += (home / f"projects/app/{written}.jsonl").write_bytes(b"".join(lines))
    return home


def recorded(folder: Path, logs: Path | None) -> Iterator[Row]:
    small, large = (write_sessions(folder, megabytes) for megabytes in (33, 330))
    os.environ["CLAUDE_CONFIG_DIR"] = str(large)
    ccusage = shutil.which("ccusage")
    other = (
        [ccusage, "claude", "daily", "--offline", "--json"]
        if ccusage
        else [sys.executable, "-c", _BARE_LOOP, str(large)]
    )
    total, by_day = (program("ctx", "count", large, *flags) for flags in (["--total"], ["--by", "day"]))
    ours, theirs = (orjson.loads(subprocess.check_output(command)) for command in (total, other))
    assert ours["input_tokens"] + ours["output_tokens"] == theirs["totals"]["totalTokens"]
    assert not ccusage or abs(ours["cost_usd"] - theirs["totals"]["totalCost"]) < 0.01
    *times, beside = best_of(3, total, by_day, other)
    for job, seconds in zip(("count --total, 330 MB", "count --by day, 330 MB"), times, strict=True):
        yield Row(job, seconds, "ccusage" if ccusage else "a bare loop", beside, 2)
    audit, count = best_of(1, program("ctx", "audit", small), program("ctx", "count", small))
    yield Row("audit, 33 MB", audit, "count", count, 7)  # it replays a sample of fixed size
    for job in (["audit"], ["count", "--by", "day"]):
        few, many = (with_memory(program("ctx", *job, "--jobs", 1, home)) for home in (small, large))
        yield Row(f"{' '.join(job)} -j 1, 330 MB", many.seconds, "33 MB", few.seconds, 11)
        yield Row("its peak memory", many.peak_mb, "33 MB", few.peak_mb, 1.2, "MB")
