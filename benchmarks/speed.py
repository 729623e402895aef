"""The speed of counting and trimming, each beside what it is compared with."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ctxcli
from benchmarks import inputs
from benchmarks.timing import best_of, best_of_calls, program, with_memory
from ctxcli.engine.strategies import PRESETS


class Row(NamedTuple):
    job: str
    figure: float
    beside: str
    other: float
    most: float  # the target for `figure / other`
    unit: str = "s"


def bulk(folder: Path, logs: Path | None) -> Iterator[Row]:
    paths = sorted(logs.glob("*.jsonl")) if logs else [inputs.write_agent_runs(folder, 100)]
    loop = [sys.executable, str(Path(__file__).with_name("plain_loop.py")), *map(str, paths)]
    count = program("ctx", "count", "--total", *paths)
    ours, serial, theirs = best_of(2, count, [*count, "--jobs", "1"], loop)
    size = f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB"
    yield Row(f"count --total, {size}", ours, "orjson + tiktoken", theirs, 1 / 2.5)
    yield Row("the same with --jobs 1", serial, "orjson + tiktoken", theirs, 1 / 2.5)


def startup(folder: Path, logs: Path | None) -> Iterator[Row]:
    log = inputs.write_chat(folder, 30)
    jobs = {
        "count, 30 messages": (program("ctx", "count", log), 1.5),
        "trim, 30 messages": (program("ctx", "trim", log, "--max-tokens", 500), 1.5),
        "--help": (program("ctx", "--help"), 0.6),
    }
    ttok, *times = best_of(9, program("ttok", "-i", log), *(command for command, _ in jobs.values()))
    for (job, (_, most)), seconds in zip(jobs.items(), times, strict=True):
        yield Row(job, seconds, "ttok", ttok, most)


def in_process(folder: Path, logs: Path | None) -> Iterator[Row]:
    import tiktoken
    from langchain_core.messages import convert_to_messages, trim_messages
    from litellm.utils import trim_messages as litellm_trim

    messages = [{"role": message["role"], "content": message["content"]} for message in inputs.chat(700)]
    encoding, converted = tiktoken.get_encoding("o200k_base"), convert_to_messages(messages)

    def exactly(some: list[Any]) -> int:
        return 3 + sum(4 + len(encoding.encode_ordinary(message.content)) for message in some)

    trims = (
        lambda: ctxcli.trim(messages, strategy="tokens", max_tokens=4000),
        lambda: trim_messages(converted, max_tokens=4000, token_counter=exactly, include_system=True),
        lambda: litellm_trim(messages, model="gpt-4o", max_tokens=4000),
    )
    ours, langchain, litellm = (1000 * seconds for seconds in best_of_calls(20, *trims))
    yield Row("ctxcli.trim, 700 messages", ours, "LangChain", langchain, 1, "ms")
    yield Row("ctxcli.trim, 700 messages", ours, "LiteLLM", litellm, 1, "ms")


def gigabyte(folder: Path, logs: Path | None) -> Iterator[Row]:
    paths = [inputs.write_agent_runs(folder, megabytes) for megabytes in (100, 1000)]
    small, large = (with_memory(program("ctx", "count", "--total", path)) for path in paths)
    yield Row("count --total, 1 GB", large.seconds, "100 MB", small.seconds, 11)
    yield Row("its peak memory", large.peak_mb, "the limit", 300, 1, "MB")
    yield Row("its peak memory", large.peak_mb, "100 MB", small.peak_mb, 1.2, "MB")


def long_conversation(folder: Path, logs: Path | None) -> Iterator[Row]:
    paths = [inputs.write_chat(folder, length) for length in (10_000, 100_000)]
    jobs = [["count"], *(["trim", "-s", name, "--max-tokens", "8000"] for name in PRESETS)]
    for job in [*jobs, ["trim", "--stable", "--max-tokens", "8000"]]:
        short, long = best_of(1, *(program("ctx", *job, path) for path in paths))
        yield Row(f"{' '.join(job[:-2] or job)}, 100,000 messages", long, "10,000", short, 13)
