"""Agents' sessions and exports: what was undone, copied, preserved or typed in passing, and where they are kept."""

import json
import sys

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage, messages_to_dict

from ctxcli.formats import read_value, write
from tests.builders import assistant, jsonl, user
from tests.formats.traces import (
    ANSWER,
    ASKED,
    GEMINI_CLI,
    GEMINI_RESULT,
    RESULT,
    SWE_AGENT,
    gemini_reply,
    gemini_said,
)
from tests.reading.support import billed, read, read_paths, save

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def live_and_billed(events):
    (found,), _ = read(jsonl(events), join=True, job=lambda transcript: transcript)
    return [message.text for message in found.messages], billed(found)


def request(value):
    transcript = read_value(value)
    return write(transcript, transcript.steps)


# Claude Code


def event(uuid, parent, text, tokens=None):
    kind = "assistant" if tokens else "user"
    usage = {"id": f"msg_{uuid}", "usage": {"input_tokens": tokens}} if tokens else {}
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "cwd": "/srv/app", "message": {"content": text, **usage}}


OPENING = [event("1", None, "Old"), event("2", "1", "Ok", 10), event("3", "2", "Port 81"), event("4", "3", "Noted", 20)]


@pytest.mark.parametrize(
    "first",
    [
        {"type": "system", "subtype": "local_command", "content": "/model", "sessionId": "s"},
        {"type": "queue-operation", "content": "Old", "sessionId": "s"},
        {"type": "a-new-kind"},
    ],
)
def test_claude_code_is_known_whatever_it_opens_with(first):
    assert live_and_billed([first, *OPENING]) == (["Old", "Ok", "Port 81", "Noted"], [10, 20])


def test_what_was_typed_mid_turn_is_kept():
    queued = {"type": "attachment", "uuid": "q", "parentUuid": "2"}
    queued["attachment"] = {"type": "queued_command", "prompt": [{"type": "text", "text": "Not the ledger."}]}
    assert live_and_billed([*OPENING[:2], queued, event("5", "q", "Left", 30)])[0][2:] == ["Not the ledger.", "Left"]


@pytest.mark.parametrize("parent", ["summary", "4"])
@pytest.mark.parametrize(
    "metadata",
    [
        {"preservedSegment": {"headUuid": "3", "tailUuid": "4", "anchorUuid": "summary"}},
        {"preservedMessages": {"uuids": ["3", "4"], "anchorUuid": "summary"}},
    ],
)
def test_what_a_compaction_preserved_is_kept_and_not_billed_again(metadata, parent):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "compactMetadata": metadata}
    after = [event("summary", "b", "So far"), event("5", parent, "Port?"), event("6", "5", "81", 30)]
    texts = ["So far", "Port 81", "Noted", "Port?", "81"]
    assert live_and_billed([*OPENING, boundary, *after]) == (texts, [10, 20, 30])


# Codex


def line(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def item(role, text):
    return line("response_item", type="message", role=role, content=[{"type": "input_text", "text": text}])


def turn(text, tokens, total):
    info = {"last_token_usage": {"input_tokens": tokens}, "total_token_usage": {"input_tokens": total}}
    return [item("user", text), item("assistant", "Ok"), line("event_msg", type="token_count", info=info)]


def undo(turns):
    return line("event_msg", type="thread_rolled_back", num_turns=turns)


ROLLOUT = [line("session_meta", id="p", cwd="/srv/app"), *turn("One", 10, 10), *turn("Two", 20, 30)]


@pytest.mark.parametrize(
    ("between", "turns", "live"),
    [
        ([], 1, ["One", "Ok"]),
        ([], 9, []),
        ([item("user", "<turn_aborted>Stopped.</turn_aborted>")], 1, ["One", "Ok"]),
        ([line("compacted", message="So far")], 1, ["One", "Ok"]),
    ],
)
def test_undone_turns_are_gone_but_stay_billed(between, turns, live):
    events = [*ROLLOUT, *between, undo(turns)]
    assert live_and_billed([*events, *turn("Three", 15, 45)]) == ([*live, "Three", "Ok"], [10, 20, 15])
    assert "Two" not in live_and_billed(events)[0]


@pytest.mark.parametrize("names", ["abc", "cba", "bca"])
def test_forks_are_billed_once_and_lookalikes_each_time(names):
    child = [line("session_meta", id="c", forked_from_id="p"), *ROLLOUT, *turn("Three", 30, 60)]
    grandchild = [line("session_meta", id="g", forked_from_id="c"), *child, *turn("Four", 40, 100)]
    for name, events in zip(names, (ROLLOUT, child, grandchild), strict=True):
        save(f"logs/{name}.jsonl", jsonl(events))
    save("logs/unrelated.jsonl", jsonl([line("session_meta", id="u"), *ROLLOUT[1:4]]))
    found, _ = read_paths("logs", join=True, job=billed)
    assert sorted(tokens for bills in found for tokens in bills) == [10, 10, 20, 30, 40]


def test_early_rollouts_and_internal_fields():
    call = {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "c"}
    output = {"type": "function_call_output", "call_id": "c", "output": "a.txt"}
    events = [{"id": "s", "timestamp": "2025-08-01T00:00:00Z", "instructions": None}, {"record_type": "state"}]
    events += [item("user", "List")["payload"], {**call, "internal_chat_message_metadata_passthrough": {"turn_id": 1}}]
    events += [{**output, "output": {"content": "a.txt", "success": True}}]
    assert request(events)["input"][1:] == [call, output]


def test_zstd(ctx):
    packed = zstd.compress(jsonl(ROLLOUT).encode())
    assert ctx("count", "--total", stdin=packed).json["input_tokens"] == 30
    for damaged in (packed[:-9], packed[:4] + bytes(40)):
        assert "compressed data is damaged" in ctx("count", stdin=damaged).err


# Gemini CLI


@pytest.mark.parametrize(
    "events",
    [
        GEMINI_CLI,
        [{**GEMINI_CLI[0], "messages": [GEMINI_CLI[2], *GEMINI_CLI[5:]]}],
        [*GEMINI_CLI[:6], {"id": "r", "type": "user", "content": [GEMINI_RESULT]}, GEMINI_CLI[6]],
    ],
    ids=["lines", "document", "result logged twice"],
)
def test_gemini_cli(ctx, events):
    assert live_and_billed(events) == ([ASKED, "", RESULT, ANSWER], [100, 130])
    total = ctx("count", "--total", stdin=jsonl(events)).json
    assert (total["cached_tokens"], total["output_tokens"]) == (20, 14)
    assert ctx("trim", stdin=jsonl(events)).json["contents"][2] == {"role": "user", "parts": [GEMINI_RESULT]}
    assert ctx("check", stdin=jsonl(events)).status == 0


def test_gemini_cli_rewinds_and_replacements_stay_billed():
    events = [*GEMINI_CLI, gemini_said("u2", "Oops"), gemini_reply("g3", "Hm", 150), {"$rewindTo": "u2"}]
    assert live_and_billed(events) == ([ASKED, "", RESULT, ANSWER], [100, 130, 150])
    events += [{"$set": {"messages": [gemini_said("s", "So far"), GEMINI_CLI[-1]]}}]
    assert live_and_billed(events) == (["So far", ANSWER], [100, 130, 150])


def test_gemini_cli_says_what_it_leaves_out():
    _, warnings = read(jsonl([*GEMINI_CLI, {"id": "n", "type": "plan", "content": "Step one"}]))
    assert warnings == ["log:8: messages of the type 'plan' are not known, and were left out"]


# SWE-agent


def test_swe_agent_shares_its_totals_among_real_calls(ctx):
    found = read_value(SWE_AGENT)
    first, second = billed(found)
    assert (first + second, first < second, found.model, found.project) == (230, True, "gpt-4o", "harbour")
    assert ctx("count", "--total", stdin=SWE_AGENT).json["output_tokens"] == 15
    assert ctx("check", stdin=SWE_AGENT).status == 0
    assert request(SWE_AGENT)["messages"][-1] == assistant(ANSWER)


# Exports


def test_claude_ai_follows_the_edited_branch():
    def said(uuid, parent, sender):
        return {"uuid": uuid, "parent_message_uuid": parent, "sender": sender, "text": uuid}

    rows = [said("q", "root", "human"), said("a", "q", "assistant"), said("typo", "a", "human")]
    rows += [said("huh", "typo", "assistant"), said("fixed", "a", "human"), said("sure", "fixed", "assistant")]
    found = read_value({"chat_messages": rows})
    assert [message.text for message in found.messages] == ["q", "a", "fixed", "sure"]
    assert sum(step.head.role == "assistant" and step.head.log.billed for c in found.contexts for step in c) == 3


@pytest.mark.parametrize("dump", [messages_to_dict, lambda messages: [dumpd(message) for message in messages]])
def test_langchain_blocks_chunks_and_reasoning(dump):
    blocks = [
        {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
        {"type": "file", "file_id": "file-1"},
        {"type": "text-plain", "text": "Timetable", "mime_type": "text/plain"},
    ]
    first, rest = {"name": "f", "id": "c", "args": '{"a"', "index": 0}, {"args": ":1}", "index": 0}
    history = [
        HumanMessage(content_blocks=blocks),
        AIMessageChunk("Let me ", id="r", tool_call_chunks=[first], additional_kwargs={"reasoning_content": "Hm"}),
        AIMessageChunk("look.", id="r", tool_call_chunks=[rest]),
        ToolMessage("42", tool_call_id="c"),
        AIMessage([{"type": "reasoning", "reasoning": "So"}, {"type": "text", "text": "It is 42."}]),
    ]
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "text", "text": "Timetable"},
    ]
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
    assert request(dump(history))["messages"] == [
        user(parts),
        assistant("Let me look.", tool_calls=[call], reasoning_content="Hm"),
        {"role": "tool", "tool_call_id": "c", "content": "42"},
        assistant("It is 42.", reasoning_content="So"),
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"input": {"messages": [user("Q")]}, "preferred_output": [assistant("A")], "non_preferred_output": []},
        {"prompt": [user("Q")], "chosen": [assistant("A")], "rejected": [assistant("B")]},
        {"prompt": "Q", "chosen": [user("Q"), assistant("A")], "rejected": [user("Q"), assistant("B")]},
    ],
)
def test_preference_files(record):
    assert request(record) == {"messages": [user("Q"), assistant("A")]}


@pytest.mark.parametrize("fields", [{"user": "u7"}, {"metadata": {"user_id": "u7"}}, {"safety_identifier": "u7"}])
def test_a_requests_user(fields):
    assert read_value({"body": {"messages": [user("Hi")], **fields}}).user == "u7"


# --app


def test_app_finds_each_applications_logs_and_nothing_else(ctx, home, monkeypatch):
    save(".claude/projects/app/s.jsonl", jsonl(OPENING))
    save(".claude/projects/app/empty.jsonl", "")
    save(".claude/projects/app/s/subagents/agent-1.jsonl", jsonl([OPENING[0], event("9", "1", "Ok", 5)]))
    save(".claude/projects/app/s/tool-results/page.json", json.dumps([user("Hi"), assistant("Not a session")]))
    save("moved/archived_sessions/rollout-1.jsonl.zst", zstd.compress(jsonl(ROLLOUT).encode()))
    save(".gemini/tmp/harbour/chats/session-1.jsonl", jsonl(GEMINI_CLI))
    save(".gemini/tmp/harbour/logs.json", json.dumps([{"sessionId": "s", "type": "user", "message": "Hi"}]))
    monkeypatch.setenv("CODEX_HOME", str(home / "moved"))
    rows = ctx("count", "--app", "all", "--by", "project", "--json").lines
    assert {row["project"]: row["input_tokens"] for row in rows} == {"/srv/app": 65, "harbour": 230}
    assert ctx("count", "--app", "codex", "--total").json["input_tokens"] == 30
    assert ctx("count", "--app", "gemini-cli", "--app", "codex", "--total").json["input_tokens"] == 260
    ctx("count", "--app", "all", "--html", home / "page.html")
    assert "<title>all · ctx count" in (home / "page.html").read_text("utf-8")


def test_app_says_where_it_looked(ctx, home):
    done = ctx("count", "--app", "codex")
    assert done.status == 2 and f"{home}/.codex." in done.err and "CODEX_HOME" in done.err
