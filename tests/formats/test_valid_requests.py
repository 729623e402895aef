"""Trimming never breaks a valid request, in any format."""

import json
import os
import random
import re
from itertools import chain

import pytest

import ctxcli
from ctxcli.check import check_transcript
from ctxcli.core.transcript import Step, is_turn
from ctxcli.formats import read_value, write
from ctxcli.pricing import Catalog
from tests.formats.valid_requests import CLAUDE, FORMATS, MARK, entries_of, random_request, request_of, said

CATALOG = Catalog()
SEEDS = int(os.environ.get("REQUEST_SEEDS", 12))
EXCHANGES = ["ask", "reply"] * 5


def errors(request, **settings):
    verdict = check_transcript(read_value(request), CATALOG, **settings)
    return [problem.rule for problem in verdict.problems if problem.severity == "error"]


def tokens(request):
    return check_transcript(read_value(request), CATALOG).context_tokens


def ids_in(request):
    """How often each id that ties entries together is used."""
    found = re.findall(r'(?:"|"fc_)((?:c|p|ask)\d+)"', json.dumps(request))
    return {id: found.count(id) for id in found}


@pytest.mark.parametrize("format", FORMATS)
def test_a_request_that_fits_comes_back_equal(format):
    for seed in range(SEEDS):
        request = random_request(format, random.Random(seed))
        assert (read_value(request).format, errors(request)) == (format, []), seed
        assert ctxcli.trim(request, max_tokens=50_000) == request, seed


@pytest.mark.parametrize("format", FORMATS)
def test_a_trimmed_request_is_valid_and_keeps_what_is_tied(format):
    for seed in range(SEEDS):
        chance = random.Random(seed)
        request, budget = random_request(format, chance), chance.randint(1100, 2000)
        alternate = format != "openai-responses" and chance.random() < 0.3
        settings = {"strategy": chance.choice(["auto", "summary", "window"]), "stable": chance.random() < 0.3}
        settings |= {"pin": {"fare": "open"}} if chance.random() < 0.4 else {}
        trimmed = ctxcli.trim(request, max_tokens=budget, alternate=alternate, **settings)
        assert errors(trimmed, alternate=alternate) == [], seed
        assert tokens(trimmed) <= budget, seed
        assert ids_in(trimmed).items() <= ids_in(request).items(), seed
        assert re.findall(r"stay\d+", json.dumps(trimmed)) == re.findall(r"stay\d+", json.dumps(request)), seed
        assert "French" not in str(trimmed.get("system")), seed


@pytest.mark.parametrize("format", FORMATS)
def test_a_growing_request_is_trimmed_as_a_new_one_is(format):
    for seed in range(SEEDS // 6):
        request, key = random_request(format, random.Random(seed)), FORMATS[format][2]
        trimmer = ctxcli.Trimmer(max_tokens=1500)
        for length in range(1, len(request[key]) + 1):
            sent = {**request, key: request[key][:length]}
            assert trimmer.trim(sent) == ctxcli.trim(sent, max_tokens=1500), (seed, length)


@pytest.mark.parametrize(
    ("format", "unknown"),
    [
        ("openai-responses", {"type": "hologram", "id": "h"}),
        ("openai-responses", {"type": "hologram_call_output", "call_id": "h"}),
        ("anthropic", {"role": "assistant", "content": [{"type": "hologram"}]}),
        ("gemini", {"role": "model", "parts": [{"hologram": {}}]}),
        ("bedrock", {"role": "assistant", "content": [{"hologram": {}}]}),
        ("ai-sdk", {"role": "assistant", "content": [{"type": "hologram"}]}),
        ("pydantic-ai", {"kind": "response", "parts": [{"part_kind": "hologram"}]}),
    ],
)
def test_what_is_not_understood_stays(format, unknown):
    request = request_of(format, "ask", *EXCHANGES, "ask")
    entries_of(request).insert(1, unknown)
    assert ctxcli.trim(request, max_tokens=50_000) == request
    assert unknown in entries_of(ctxcli.trim(request, max_tokens=900))


def test_what_a_compaction_replaced_is_sent_but_not_counted():
    request = request_of("anthropic", *EXCHANGES, "ask", "compaction", "reply", *EXCHANGES, "ask")
    assert tokens(request) == tokens({**request, "messages": request["messages"][11:]})
    assert sum(map(is_turn, chain(*read_value(request).contexts))) == 12
    trimmed = ctxcli.trim(request, max_tokens=700)["messages"]
    assert trimmed[:12] == request["messages"][:12]
    assert "[ctx summary]" in str(trimmed[12])  # before the block, the model would never see it


def test_a_deferred_tool_counts_once_it_is_loaded():
    tool = {"name": "fares", "description": said(1, 20), "input_schema": {"type": "object"}}
    request = request_of("anthropic", "ask", "call")
    eager, deferred = {**request, "tools": [tool]}, {**request, "tools": [tool | {"defer_loading": True}]}
    assert tokens(deferred) == tokens(request) < tokens(eager)
    request["messages"][-1]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": "fares"}]
    assert tokens(deferred) - tokens(request) > len(tool["description"].split())


def test_an_expired_instruction_is_not_counted():
    plain = request_of("anthropic", "ask", "expiring", "reply", "ask")
    assert tokens(plain) == tokens({**plain, "messages": [m for m in plain["messages"] if m["role"] != "system"]})


PAUSED = {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}]}


@pytest.mark.parametrize(
    ("format", "ending"),
    [
        ("openai-responses", [{"type": "compaction_trigger"}]),
        ("openai-responses", request_of("openai-responses", "approval")["input"][:2]),
        ("anthropic", request_of("anthropic", "expiring")["messages"]),
        ("anthropic", [{"role": "system", "output_config": {"effort": "max"}}]),
        ("anthropic", [PAUSED]),
        ("ai-sdk", request_of("ai-sdk", "approval")["messages"][:2]),
    ],
)
def test_no_reminder_follows_what_must_be_last(format, ending):
    request = request_of(format, *EXCHANGES, "ask")
    entries_of(request).extend(ending)
    trimmed = ctxcli.trim(request, max_tokens=700, pin={"fare": "open"})
    assert entries_of(trimmed)[-len(ending) :] == ending
    assert errors(trimmed) == []


def test_the_results_that_a_thread_waits_for_stay_first():
    request = request_of("anthropic", "call", "reply", *EXCHANGES, "ask")
    request |= {"messages": request["messages"][1:], "thread": {"type": "continue", "previous_message_id": "m"}}
    trimmed = ctxcli.trim(request, max_tokens=900)
    assert trimmed["messages"][0] == request["messages"][0]
    assert errors(trimmed) == []


MARKERS = {
    "anthropic": lambda turn: turn["content"][0].update(cache_control=MARK),
    "openai-chat": lambda turn: turn.update(content=[{"type": "text", "text": said(0), "cache_control": MARK}]),
    "openai-responses": lambda turn: turn.update(
        content=[{"type": "input_text", "text": said(0), "prompt_cache_breakpoint": MARK}]
    ),
    "bedrock": lambda turn: turn["content"].append({"cachePoint": MARK}),
    "ai-sdk": lambda turn: turn.update(providerOptions={"anthropic": {"cacheControl": MARK}}),
    "pydantic-ai": lambda turn: turn["parts"][0].update(content=[said(0), {"kind": "cache-point", "ttl": "ephemeral"}]),
}


@pytest.mark.parametrize("format", MARKERS)
def test_a_cache_breakpoint_moves_to_a_kept_message(format):
    request = request_of(format, *EXCHANGES, "ask")
    MARKERS[format](entries_of(request)[2])
    before = json.dumps(request)
    trimmed = ctxcli.trim(request, max_tokens=900 if format == "bedrock" else 350, strategy="window")
    assert entries_of(request)[2] not in entries_of(trimmed)
    assert json.dumps(trimmed).count("ephemeral") == 1
    assert json.dumps(request) == before


def test_a_shortened_message_keeps_its_breakpoint():
    blocks = [{"type": "text", "text": said(1)}, {"type": "text", "text": said(2), "cache_control": MARK}]
    transcript = read_value({**CLAUDE, "messages": [{"role": "user", "content": blocks}]})
    written = write(transcript, [Step((transcript.messages[-1].edited(texts=("cut",)),))])
    assert written["messages"][0]["content"] == [{"type": "text", "text": "cut", "cache_control": MARK}]


@pytest.mark.parametrize(("model", "alternate"), [("google/gemma-3-27b-it", False), ("gpt-4o", True)])
def test_roles_alternate_around_notes(model, alternate):
    request = request_of("openai-chat", *EXCHANGES, "ask") | {"model": model}
    request["messages"][0]["content"] = "My booking is QX48213."
    settings = {"max_tokens": 500, "pin": {"fare": "open"}, "alternate": alternate}
    trimmed = ctxcli.trim(request, **settings)
    roles = [message["role"] for message in trimmed["messages"] if message["role"] != "system"]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
    assert "QX48213" in str(trimmed) and request["messages"][-1] in trimmed["messages"]
    assert ctxcli.trim(trimmed, **settings) == trimmed
