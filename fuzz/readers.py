"""Fuzzes reading, writing and checking. Anything but a result or a `CtxError` is a finding.

From the project's root:  pip install atheris && python -m fuzz.readers -max_total_time=300
"""

import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ctxcli"]):
    import ctxcli.input.joining  # noqa: F401  (batch loads it late, which would leave it uninstrumented)
    from ctxcli import formats
    from ctxcli.check import requests as checking
    from ctxcli.core import jsonio
    from ctxcli.core.errors import CtxError
    from ctxcli.core.transcript import Step
    from ctxcli.input import batch
    from ctxcli.pricing import Catalog

from tests.builders import jsonl, user
from tests.formats import traces
from tests.formats.samples import APPLICATIONS, REQUESTS, exchange

CATALOG = Catalog()
LOGS = [
    *REQUESTS.values(),
    *APPLICATIONS.values(),
    *(traces.spans(convention) for convention in traces.CONVENTIONS),
    *(traces.langfuse(shape, logged=lambda value: value) for shape in traces.SHAPES),
    *(traces.otlp(traces.spans()), traces.jaeger(traces.spans()), traces.GEMINI_CLI, traces.SWE_AGENT),
    {"input": {"messages": [user("Hi")]}, "preferred_output": [{"role": "assistant", "content": "Yo"}]},
    [user("Hi", timestamp="Jan 31, 2025, 9:30 AM", priority="high", conversation_id=1), user("Ho", usage={})],
    [exchange([user("Hi")], "Yo", 9, cost=0.1), exchange([user("Hi"), {"role": "ai", "content": "Yo"}], "So", 12)],
]


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


SPARE_PARTS = [(key, json.dumps(holder[key])) for holder, key in slots(LOGS)]
SPARE_PARTS += [("content", odd) for odd in ("null", "[]", "{}", '""', "-1", "1e308", "true", '"\\ud83d"', "9" * 400)]


def mutate(data, max_size, seed):
    """Byte changes seldom leave valid JSON, so most mutations move whole values about instead."""
    chance = random.Random(seed)
    if chance.random() < 0.3:
        return atheris.Mutate(data, max_size)
    try:
        log = json.loads(data)
    except (ValueError, RecursionError):
        log = json.loads(json.dumps(chance.choice(LOGS)))
    for _ in range(chance.randint(1, 3)):
        if not (places := list(slots(log))):
            break
        (holder, key), (name, part) = chance.choice(places), chance.choice(SPARE_PARTS)
        if chance.random() < 0.25:
            del holder[key]
        else:
            holder[str(name) if isinstance(holder, dict) and chance.random() < 0.4 else key] = json.loads(part)
    as_lines = isinstance(log, list) and chance.random() < 0.3
    return (jsonl(log) if as_lines else json.dumps(log, indent=chance.choice([None, 0]))).encode()[:max_size]


def exercise(transcript, joined):
    for message in transcript.messages:
        "".join(message.texts).encode()
    if joined:
        return
    checking.check_transcript(transcript, CATALOG)
    edit = {"texts": ("cut",), "media": (), "reasoning": ()}
    edited = [Step(tuple(message.edited(**edit) for message in step.messages)) for step in transcript.steps]
    for shape in ("array", "record", "request"):
        jsonio.dumps(formats.write(transcript, transcript.steps, shape, max_output=9))
        jsonio.dumps(formats.write(transcript, edited, shape, keep_metadata=True))


def try_one(path, data):
    path.write_bytes(data)
    for flag in (False, True):
        source = batch.Source((str(path),), join=flag, skip_bad=not flag, jobs=1)
        try:
            list(batch.each(partial(exercise, joined=flag), source, lambda warning: None))
        except CtxError as error:
            assert str(error)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        target = partial(try_one, Path(folder, "log"))
        atheris.Setup([*sys.argv, "-max_len=8192", "-len_control=0"], target, custom_mutator=mutate)
        atheris.Fuzz()
