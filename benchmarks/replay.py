"""The speed of replay and tune."""

import os
import random
import resource
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

import orjson

import ctxcli
from benchmarks import inputs
from benchmarks.inputs import Json
from benchmarks.live import source_of
from benchmarks.speed import Row
from benchmarks.timing import best_of, program
from ctxcli.tokens.tokenizer import BuiltIn

_ITEMS = ("kettle", "lamp", "desk", "router", "blanket", "monitor", "bicycle", "printer", "sofa", "camera")
_TOWNS = ("Leeds", "Porto", "Osaka", "Austin", "Lyon", "Perth", "Bergen")


def made_up_chat(turns: int) -> list[Json]:
    """A support chat in which each reply cites an order from a little earlier."""
    chance, orders = random.Random(0), []
    messages = [{"role": "system", "content": "You are the support assistant of an online shop."}]
    for _ in range(turns):
        orders.append(f"XG{chance.randrange(10**7, 10**8)}")
        item, town, price = chance.choice(_ITEMS), chance.choice(_TOWNS), chance.randrange(20, 900)
        asked = f"I paid ${price} for the {item} in order {orders[-1]}. When does it reach {town}?"
        answered = (
            f"The {item} ships in {chance.randrange(2, 9)} days, together with order {chance.choice(orders[-40:])}."
        )
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return messages


def replay(folder: Path, logs: Path | None) -> Iterator[Row]:
    yield Row("replay, most times a text is tokenized", times_tokenized(), "once", 1, 1, "")
    paths = {turns: folder / f"orders-{turns}.json" for turns in (100, 1000)}
    for turns, path in paths.items():
        path.write_bytes(orjson.dumps(made_up_chat(turns)))
    short, long = best_of(2, *(program("ctx", "replay", paths[turns]) for turns in (100, 1000)))
    yield Row("replay with no flags, 1,000 turns", long, "100 turns", short, 13)
    for log in sorted(logs.glob("*.jsonl")) if logs else [inputs.write_chat(folder, 700)]:
        replaying, counting = best_of(3, program("ctx", "replay", log), program("ctx", "count", log))
        yield Row(f"replay {log.name}", replaying, "count", counting, 20)


def against_released(folder: Path, released: str | None) -> Iterator[Row]:
    """Processor time with no flags, in one process. `released` is a checkout's folder, or a git ref."""
    if not released:
        return
    runs = [inputs.REQUEST_BODIES["Anthropic"](inputs.agent_steps(60_000 + 5000 * n)) for n in range(8)]
    chats = [{"messages": list(inputs.chat(61, seed))} for seed in range(1, 41)]
    logs = {"8 agent runs": runs, "2,000 messages": [{"messages": made_up_chat(1000)}], "40 short chats": chats}
    sources, path = [source_of(version, folder)[0] for version in (None, released)], folder / "replayed.jsonl"
    for name, records in logs.items():
        path.write_bytes(b"\n".join(map(orjson.dumps, records)))
        for command in ("replay", "tune"):
            ours, theirs = (_processor_seconds(source, command, str(path), "--jobs", "1") for source in sources)
            yield Row(f"{command}, {name}", ours, "released", theirs, 0.5)


def _processor_seconds(source: Path, *arguments: str) -> float:
    """Of a ctx command, run from this checkout."""
    command, environment = [sys.executable, "-m", "ctxcli", *arguments], os.environ | {"PYTHONPATH": str(source)}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, env=environment, cwd=source)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def times_tokenized(turns: int = 100) -> int:
    """The most times that any logged text is tokenized in a replay of every preset, in both modes."""
    messages, seen, tokenize = made_up_chat(turns), Counter[str](), BuiltIn.__call__

    def counting(tokenizer: BuiltIn, texts: Sequence[str]) -> list[int]:
        seen.update(texts)
        return tokenize(tokenizer, texts)

    with patch.object(BuiltIn, "__call__", counting):
        ctxcli.replay(messages, max_tokens=1000)
    return max(seen[message["content"]] for message in messages)
