"""`ctxcli.Trimmer` in a live bot: the time of the next turn, and the memory that many conversations take."""

import io
import json
import math
import os
import random
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import toktok

import ctxcli
from benchmarks import inputs
from benchmarks.speed import Row

_WARM_TURNS = 40  # enough to include several stable cuts, which the mean then pays for
_CACHE_MB = 64
_TIME_ONE_TRIM = """
import json, sys, time, ctxcli
request, settings = json.load(sys.stdin)
def once():
    start = time.process_time()
    ctxcli.trim(request, **settings)
    return time.process_time() - start
print(min(once() for _ in range(3)))
"""
_TIME_WARM_TRIMS = """
import json, sys, time, ctxcli
turns, settings = json.load(sys.stdin)
trimmer = ctxcli.Trimmer(**settings)
trimmer.trim(turns[0])
start = time.process_time()
for turn in turns[1:]:
    trimmer.trim(turn)
print((time.process_time() - start) / (len(turns) - 1))
"""


def next_turn(folder: Path, released: str | None) -> Iterator[Row]:
    """`released` is a checkout's folder, or a git ref, from 0.2.0 on. The default is a cold trim of this version."""
    source, beside = source_of(released, folder)

    def compared(job: str, turns: list[Any], most: float, **settings: Any) -> Row:
        own = _warm_ms(Path(ctxcli.__file__).parent.parent, turns, settings)
        if released:
            return Row(job, own, "released Trimmer", _warm_ms(source, turns, settings), most, "ms")
        return Row(job, own, beside, cold_ms(source, turns[-1], settings), math.inf, "ms")

    chat = list(inputs.chat(2000))
    turns = [chat[:end] for end in range(len(chat) - 2 * _WARM_TURNS, len(chat) + 1, 2)]
    yield (stable := compared("2,000 messages, stable", turns, 1, max_tokens=2000, stable=True))
    for name, count in _tokenizers().items():
        yield Row(stable.job, stable.figure, f"LangChain, {name}", _langchain_ms(chat, count), 1, "ms")
    yield compared("2,000 messages, per turn", turns, 0.6, max_tokens=2000)
    for api, spell in inputs.REQUEST_BODIES.items():
        steps = inputs.agent_steps(100_000)
        turns = [spell(steps[:end]) for end in range(len(steps) - _WARM_TURNS, len(steps) + 1)]
        yield compared(f"100,000 tokens, {api}, stable", turns, math.inf, max_tokens=32_000, stable=True)


def source_of(released: str | None, folder: Path) -> tuple[Path, str]:
    """The checkout to compare with, and its name in a row."""
    if released:
        return _checkout(released, folder), "released trim"
    return Path(ctxcli.__file__).parent.parent, "ctxcli.trim"


def _checkout(released: str, folder: Path) -> Path:
    if (Path(released) / "ctxcli").is_dir():
        return Path(released).resolve()
    archive = subprocess.run(["git", "archive", released, "ctxcli"], check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "released", filter="data")
    return folder / "released"


def _cpu_ms(call: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    call(*arguments)
    return 1000 * (time.process_time() - start)


def _warm_ms(source: Path, turns: list[Any], settings: dict[str, Any]) -> float:
    """The mean over all turns but the first, in the best of three runs."""
    return min(_timed_ms(_TIME_WARM_TRIMS, source, turns, settings) for _ in range(3))


def cold_ms(source: Path, request: Any, settings: dict[str, Any]) -> float:
    return _timed_ms(_TIME_ONE_TRIM, source, request, settings)


def _timed_ms(script: str, source: Path, given: Any, settings: dict[str, Any]) -> float:
    command, environment = [sys.executable, "-c", script], os.environ | {"PYTHONPATH": str(source)}
    sent = json.dumps([given, settings])
    return 1000 * float(subprocess.check_output(command, input=sent, text=True, env=environment, cwd=source))


def _tokenizers() -> dict[str, Callable[[list[str]], int]]:
    """tiktoken is the usual way to count exactly, but it needs its vocabulary at hand. toktok is what ctx uses."""
    found: dict[str, Callable[[list[str]], int]] = {}
    if os.environ.get("TIKTOKEN_CACHE_DIR"):
        import tiktoken

        encode = tiktoken.get_encoding("o200k_base").encode_ordinary
        found["tiktoken"] = lambda texts: sum(len(encode(text)) for text in texts)
    return found | {"toktok": lambda texts: sum(toktok.batch_count(texts, "o200k_base", 1))}


def _langchain_ms(chat: list[inputs.Json], count: Callable[[list[str]], int]) -> float:
    """It is given messages that are already converted."""
    from langchain_core.messages import convert_to_messages, trim_messages

    messages = convert_to_messages([(message["role"], message["content"]) for message in chat])

    def exactly(some: list[Any]) -> int:
        return 3 + 4 * len(some) + count([message.content for message in some])

    def trim() -> None:
        trim_messages(messages, max_tokens=2000, token_counter=exactly, include_system=True)

    return min(_cpu_ms(trim) for _ in range(5))


def many_conversations(folder: Path, released: str | None) -> Iterator[Row]:
    """The growth of this process while 10,000 chats take two turns each. One in twenty outgrows the budget."""
    trimmer, pick, process = ctxcli.Trimmer(max_tokens=2000, cache_mb=_CACHE_MB), random.Random(0), psutil.Process()
    ctxcli.trim(list(inputs.chat(200)), max_tokens=2000)  # loads the vocabulary and the code
    start, grown = process.memory_info().rss, {}
    for number in range(1, 10_001):
        chat = list(inputs.chat(2 * pick.randrange(3, 12) if number % 20 else 80, seed=number))
        trimmer.trim(chat[:-2])
        trimmer.trim(chat)
        grown[number] = (process.memory_info().rss - start) / 1e6
    yield Row("growth after 10,000 conversations", grown[10_000], "cache_mb", _CACHE_MB, 1, "MB")
    yield Row("growth after 10,000 conversations", grown[10_000], "after 5,000", grown[5_000], 1.1, "MB")
