"""Replay with a summary model, an answering model and a memory store."""

import json
import re
from pathlib import Path

import pytest

from ctxcli.cli.comparing import given
from ctxcli.settings import MemorySettings
from tests.llm.server import USAGE
from tests.replay.logs import support_chat

SUMMARY = ("-s", "summary", "--max-tokens", 900, "--summarizer", "gpt-4o-mini")
ANSWERS = ("-s", "window", "--max-tokens", 500, "--answer-with", "gpt-4o-mini", "--sample", 2)


@pytest.fixture
def replay(ctx, server):
    return lambda *flags: ctx("replay", *flags, "--base-url", server.url, stdin=support_chat(turns=40))


def expected_calls(done):
    return int(re.search(r"expect (\d+) calls? to gpt-4o-mini, .* at a cost of about \$", done.err)[1])


@pytest.mark.parametrize("flags", [SUMMARY, ANSWERS])
def test_nothing_is_spent_without_yes(replay, server, flags):
    done = replay(*flags)
    assert (done.status, server.requests) == (2, [])
    assert expected_calls(done) > 0
    assert "--yes" in done.err


def test_summary_calls_are_announced_and_priced_in_and_made_once(replay, server):
    first = replay(*SUMMARY, "--stable", "--yes", "--json")
    row = first.json["strategies"][1]
    assert row["summary_calls"] == len(server.requests)
    assert abs(expected_calls(first) - len(server.requests)) <= 1  # a shorter summary puts the next cut off
    each = (USAGE["prompt_tokens"] * 0.15 + USAGE["completion_tokens"] * 0.6) / 1e6
    assert row["summary_cost_usd"] == pytest.approx(row["summary_calls"] * each)
    chat = (row["input_tokens"] * 2.5 + row["output_tokens"] * 10) / 1e6
    assert row["uncached_cost_usd"] == pytest.approx(chat + row["summary_cost_usd"])

    again = replay(*SUMMARY, "--stable", "--json")
    assert (again.json, len(server.requests)) == (first.json, row["summary_calls"])


def test_a_summary_that_is_asked_for_again_is_paid_for_once(replay, server):
    row = replay(*SUMMARY, "--no-stable", "--yes", "--json").json["strategies"][1]
    assert row["summary_calls"] == len(server.requests)


def test_answers_side_by_side_with_the_facts_that_differ(replay, server):
    server.reply(lambda body: "It is XG20240987." if "XG20240987" in json.dumps(body) else "Perhaps <b>AB1234</b>?")
    done = replay(*ANSWERS, "--yes", "--json", "--html", "page.html")
    assert expected_calls(done) == len(server.requests) == 4
    last = done.json["answers"][-1]
    assert (last["turn"], last["only_untrimmed"], last["only_trimmed"]) == (42, ["XG20240987"], ["AB1234"])
    assert "Perhaps &lt;b&gt;AB1234" in Path("page.html").read_text("utf-8")
    assert re.search(r"It is XG20240987\. +Perhaps", replay(*ANSWERS).out)
    assert len(server.requests) == 4


def test_another_providers_log_is_asked_as_openai_chat(ctx, server):
    prompt, *messages = support_chat(turns=20)
    messages[3:3] = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "found"}]},
    ]
    record = {"model": "claude-sonnet-4-5", "system": prompt["content"], "messages": messages}
    assert ctx("replay", *ANSWERS, "--yes", "--base-url", server.url, stdin=record).status == 0
    sent = server.requests[0]["messages"]
    assert [message["role"] for message in sent[:6]] == ["system", "user", "assistant", "user", "assistant", "tool"]
    assert ctx("check", stdin={"messages": sent}).status == 0


def test_memory_is_read_and_never_written(ctx):
    flags = ("-s", "window", "--max-tokens", 600, "--no-stable", "--memory", "memory.db", "--user", "ann")
    assert ctx("replay", *flags, "--json", stdin=support_chat()).json["strategies"][1]["facts_kept"] == 0
    assert not Path("memory.db").exists()
    ctx("trim", *flags, stdin=support_chat()[:2])
    stored = Path("memory.db").read_bytes()
    assert ctx("replay", *flags, "--json", stdin=support_chat()).json["strategies"][1]["facts_kept"] == 1
    ctx("replay", *flags, stdin=support_chat("ZZ99887766"))
    assert Path("memory.db").read_bytes() == stored


def test_each_model_is_named_with_its_own_calls(replay):
    Path("ctx.toml").write_text('[intents]\nrefund = ["refund"]')
    flags = ("--max-tokens", 900, "--no-stable", "--summarizer", "gpt-4o-mini", "--intent-model", "gpt-4o")
    both = replay("-s", "summary", "-s", "relevance", *flags).err
    assert re.search(r"expect \d+ calls to gpt-4o-mini and \d+ calls to gpt-4o,", both) and "not used" not in both
    assert "--intent-model is not used" in replay("-s", "summary", *flags).err


def test_the_command_has_a_variable_in_place_of_a_password(ctx, server):
    url = server.url.replace("//", "//ann:hunter2@")
    done = ctx("replay", *SUMMARY, "--stable", "--base-url", url, "--yes", "--json", stdin=support_chat(turns=40))
    assert done.json["recommended"]["command"].endswith('--summarizer gpt-4o-mini --base-url "${CTX_BASE_URL:?}"')
    assert "hunter2" not in done.out + done.err
    assert given(MemorySettings("redis://:hunter2@127.0.0.1"))["memory"] == '"${CTX_MEMORY:?}"'
    assert given(MemorySettings("ann@work.db"))["memory"] == "ann@work.db"


def test_the_command_leaves_out_an_endpoint_that_only_answered(replay):
    shown = replay(*ANSWERS, "--yes").out
    assert "ctx trim --strategy window" in shown and "--base-url" not in shown
