"""Sums from recorded usage alone equal those from whole transcripts."""

import gzip
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ctxcli.counting import job, quick_sums
from ctxcli.input.repeats import BilledResponses
from ctxcli.input.source import Source
from tests.builders import assistant, jsonl, user

MODELS = ("claude-sonnet-4-6", "claude-opus-4-8", "claude-haiku-4-5-20251001")
RARE_USAGE = (
    {"speed": "fast"},
    {"inference_geo": "us"},
    {"service_tier": "batch"},
    {"server_tool_use": {"web_search_requests": 2}},
    {"cache_creation": {"ephemeral_1h_input_tokens": 700, "ephemeral_5m_input_tokens": 0}},
    {"cache_creation_input_tokens": 0, "cache_creation": {"ephemeral_1h_input_tokens": 90}},
    {"iterations": [{"type": "compaction", "input_tokens": 9000}, {"type": "message", "input_tokens": 40}]},
    {"input_tokens": 0},
    {"new_unit": 4},
)


def clock(rng):
    at = 1_780_000_000 + rng.randrange(10**6)
    while True:
        at += rng.choice((2, 40, 30_000))
        yield datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def claude_session(rng, name, history=()):
    events, times, aside = list(history), clock(rng), not history and rng.random() < 0.2
    common = {"sessionId": name, "cwd": rng.choice(("/srv/a", "/srv/b")), "isSidechain": aside, "agentId": name}
    at = history[-1]["timestamp"] if history else ""

    def add(kind, parent=None, **fields):
        nonlocal at
        parent, at = parent or (events[-1]["uuid"] if events else None), max(at, next(times))
        events.append(
            {"type": kind, "uuid": f"{name}-{len(events)}", "parentUuid": parent, "timestamp": at} | common | fields
        )

    for turn in range(rng.randint(1, 5)):
        roll = rng.random()
        if roll < 0.1:
            add("system", subtype="compact_boundary")
        add("user", rng.choice(events)["uuid"] if roll > 0.9 and events else None, message=user("Go on."))
        usage = {"input_tokens": 3, "cache_read_input_tokens": rng.randrange(10**5), "cache_creation_input_tokens": 900}
        usage |= rng.choice(RARE_USAGE) if rng.random() < 0.4 else {}
        reply = {"id": f"msg-{name}-{turn}", "model": rng.choice(MODELS), "role": "assistant"}
        for block in range(rng.randint(1, 3)):
            lines = {
                "content": [{"type": "text", "text": f"第{block}段"}],
                "usage": usage | {"output_tokens": rng.randrange(4)},
            }
            add("assistant", message=reply | lines)
        if (roll := rng.random()) < 0.1:
            events.append(events[-1])
        elif roll < 0.2:
            add("progress", data={"message": events[-1]})
        elif roll < 0.3:
            add("assistant", message=assistant("No.", id=f"local-{name}-{turn}", model="<synthetic>"))
        elif roll < 0.4:
            add("assistant", message=assistant("Overloaded.", model=MODELS[0], usage=usage), isApiErrorMessage=True)
        elif roll < 0.42:
            add("assistant", message=assistant("Not recorded.", id=f"bare-{name}-{turn}", model=MODELS[0]))
    return events


def codex_session(rng, name, history=()):
    times, meta = clock(rng), {"id": name, "cwd": "/srv/c"}
    events = [{"type": "session_meta", "timestamp": next(times), "payload": meta}, *history]
    total = rng.randrange(10**6)

    def add(kind, **payload):
        events.append({"type": kind, "timestamp": next(times), "payload": payload})

    for _ in range(rng.randint(1, 4)):
        add("turn_context", model=rng.choice(("gpt-5.4", "gpt-5.5")))
        add("response_item", type="message", role="user", content=[{"type": "input_text", "text": "Go on."}])
        add("event_msg", type="token_count", info=None)
        add("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": "Done."}])
        last = {"input_tokens": rng.randrange(2000, 300_000), "cached_input_tokens": 1024, "output_tokens": 50}
        total += last["input_tokens"]
        for _ in range(rng.randint(1, 2)):
            add(
                "event_msg",
                type="token_count",
                info={"total_token_usage": {"input_tokens": total}, "last_token_usage": last},
            )
        if (roll := rng.random()) < 0.15:
            add("compacted", message="So far, so good.")
        elif roll < 0.3:
            add("event_msg", type="thread_rolled_back", num_turns=1)
    return events


def write_logs(rng):
    """A folder of sessions, some resumed from others, saved in the ways that files are."""
    Path("logs").mkdir()
    sessions = {claude_session: [], codex_session: []}
    for number in range(rng.randint(1, 5)):
        make = rng.choice(list(sessions))
        history = rng.choice(sessions[make]) if sessions[make] and rng.random() < 0.5 else ()
        sessions[make].append(make(rng, f"s{number}", history))
        data = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in sessions[make][-1]).encode()
        saved = (b"\xef\xbb\xbf" + data, data.replace(b"\n", b"\r\n\r\n"), gzip.compress(data), data + b'{"type": "us')
        Path(f"logs/{rng.random()}.jsonl").write_bytes(rng.choice((*saved, *[data] * 6)))
    if rng.random() < 0.3:
        Path("logs/chat.jsonl").write_text(jsonl([user("Hi"), assistant("Hello")]))
        Path("logs/empty.jsonl").write_text(jsonl([{"type": "summary", "leafUuid": "x"}]))


def results(ctx, flags):
    total = ctx("count", "logs", "--total", *flags)
    groups = ctx(
        "count", "logs", "--by", "day,project,model,conversation,agent,branch", "--json", "--timezone", "+08:00", *flags
    )
    assert (total.status, groups.status) == (0, 0)
    rows = [{**total.json, "model": None}, *groups.lines]
    return json.loads(json.dumps(rows), parse_float=lambda text: round(float(text) + 1e-11, 8))


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_path_equals_the_full_one(ctx, monkeypatch, tmp_path_factory, seed):
    rng, fast = random.Random(seed), 0
    for _ in range(10):
        monkeypatch.chdir(tmp_path_factory.mktemp("case"))
        write_logs(rng)
        flags = rng.choice(([], [], ["--since", "2026-06-03"], ["-m", "gpt-5"]))
        fast += len(quick_sums.map_ledgers(lambda agent, ledger: agent, Source(("logs",)), BilledResponses())[0])
        with monkeypatch.context() as patch:
            patch.setattr(job, "map_ledgers", lambda *_: ({}, 0))
            expected = results(ctx, flags)
        assert results(ctx, flags) == expected
    assert fast >= 10


def test_workers_bill_a_repeated_response_once(ctx, monkeypatch):
    rng = random.Random(1)
    first = codex_session(rng, "a")
    Path("logs").mkdir()
    Path("logs/a.jsonl").write_text(jsonl(first))
    Path("logs/b.jsonl").write_text(jsonl(codex_session(rng, "b", first)))
    alone = ctx("count", "logs", "--total")
    monkeypatch.setattr(quick_sums, "_PARALLEL_BYTES", 0)
    assert ctx("count", "logs", "--total", "--jobs", 2) == alone
    assert "only in the first" in alone.err


def test_a_broken_line_is_still_an_error(ctx):
    lines = jsonl(claude_session(random.Random(1), "a")).splitlines(keepends=True)
    Path("log.jsonl").write_text("".join([lines[0], "{oops\n", *lines[1:]]))
    finished = ctx("count", "log.jsonl", "--total")
    assert (finished.status, "log.jsonl:2" in finished.err) == (2, True)
