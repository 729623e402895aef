"""Makes logs to measure on. Their texts never repeat, since repeats would only measure a cache."""

import random
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import orjson

Json = dict[str, Any]


@cache
def _source() -> tuple[list[str], list[str]]:
    """Lines of real code, and words of real prose, from Python's own library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line for file in files for line in file.read_text("utf-8").splitlines() if line.strip()]
    comments = (line.strip()[1:] for line in lines if line.strip().startswith("#"))
    return lines, [word for comment in comments for word in comment.split() if word.isalpha()]


def _prose(pick: random.Random, length: int) -> str:
    words = _source()[1]
    starts = (pick.randrange(len(words) - 8) for _ in range(max(1, length // 8)))
    return " ".join(" ".join(words[start : start + 8]).capitalize() + "." for start in starts)


def _listing(pick: random.Random, length: int) -> str:
    lines, offset = _source()[0], pick.randrange(10**5)
    start = pick.randrange(len(lines) - length)
    return "\n".join(f"{offset + number} {line}" for number, line in enumerate(lines[start : start + length]))


def agent_run(pick: random.Random) -> Json:
    """A coding agent's run of about 100 KB, with no recorded usage, so that all of it must be tokenized."""
    messages: list[Json] = [{"role": "system", "content": _prose(pick, 200)}]
    messages.append({"role": "user", "content": _prose(pick, 150)})
    for _ in range(pick.randrange(15, 45)):
        id = f"call_{pick.getrandbits(60):x}"
        function = {"name": "read", "arguments": f'{{"path":"src/module_{pick.getrandbits(24)}.py"}}'}
        call = {"id": id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": _prose(pick, pick.randrange(8, 80)), "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": id, "content": _listing(pick, pick.randrange(3, 120))})
    return {"messages": messages}


def chat(length: int) -> Iterator[Json]:
    """A timed chat that ends on a question, in which every tenth question brings an order number."""
    pick = random.Random(length)
    yield {"role": "system", "content": "You are a support assistant."}
    for number in range(length - 1):
        text = _prose(pick, 32 if number % 2 else 16)
        order = f" My order number is XG{pick.randrange(10**8)}." * (number % 20 == 0)
        role = "assistant" if number % 2 else "user"
        yield {"role": role, "content": text + order, "timestamp": 1_750_000_000 + 90 * number}


def write_chat(folder: Path, length: int) -> Path:
    path = folder / f"chat-{length}.jsonl"
    path.write_bytes(b"".join(orjson.dumps(message) + b"\n" for message in chat(length)))
    return path


def write_agent_runs(folder: Path, megabytes: int) -> Path:
    path, pick = folder / f"agents-{megabytes}.jsonl", random.Random(megabytes)
    if not path.exists():
        with path.open("wb") as stream:
            while stream.tell() < megabytes * 10**6:
                stream.write(orjson.dumps(agent_run(pick)) + b"\n")
    return path
