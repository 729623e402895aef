import json

import pytest

from tests.builders import assistant, calling, jsonl, result, system, user
from tests.formats.samples import (
    REQUESTS,
    function_call,
    function_output,
    gemini_call,
    gemini_response,
    reasoning,
    text,
    tool_result,
    tool_use,
    turn,
)

HI = user("Hi")
MARKED = text("x", cache_control={"type": "ephemeral"})
TOOLS = [{"type": "function", "function": {"name": "lookup"}}]
CALL, ANSWER = turn("model", gemini_call("f")), turn("user", gemini_response("f", {}))


def claude(*messages, model="claude-sonnet-4-5", **fields):
    return {"model": model, "max_tokens": 100, "system": "Be brief.", "messages": list(messages), **fields}


def responses(*items, **fields):
    return {"model": "gpt-5", "input": list(items), **fields}


def gemini(*turns, model="gemini-2.5-flash"):
    return {"model": model, "contents": list(turns)}


def found(ctx, value, *flags):
    finished = ctx("check", "--json", *flags, stdin=value)
    assert finished.status == (0 if finished.json["ok"] else 1)
    return [f"{problem['severity']} {problem['rule']}" for problem in finished.json["problems"]]


@pytest.mark.parametrize(
    "value",
    [
        *(REQUESTS[name] for name in ("openai-chat", "openai-responses", "sharegpt")),
        [assistant("Welcome"), HI, system("Be brief."), assistant("Yes")],
        [user("[ctx summary] Order 7."), HI],
        responses(function_output("a", "1"), previous_response_id="resp_1"),
        claude(HI, assistant("It is")),
        claude(HI, system("Shorter."), model="claude-opus-4-8"),
        gemini(turn("user", "Hi"), CALL, ANSWER),
        gemini(turn("user", "Hi"), CALL, ANSWER, turn("model", "Yes"), turn("user", "Go"), model="gemini-3-pro"),
    ],
)
def test_accepted(ctx, value):
    assert found(ctx, value) == []


@pytest.mark.parametrize(
    ("value", "rule"),
    [
        ([HI, result("a", "1")], "orphan-result"),
        ([HI, calling("a"), HI], "unanswered-call"),
        ([HI, calling("a", "b"), result("a", "1")], "unanswered-call"),
        ([HI, calling("a"), HI, result("a", "1")], "late-result"),
        ([HI, assistant(None), HI], "empty-content"),
        ([user([])], "empty-content"),
        ([HI, calling("a"), result("a", None)], "empty-content"),
        ([user([{"text": "Hi"}])], "part-type"),
        ([HI, calling("a", name="look up"), result("a", "1")], "function-name"),
        ({"model": "o1-mini", "messages": [system("Be brief."), HI]}, "system-role"),
        (
            {"model": "deepseek-reasoner", "tools": TOOLS, "messages": [HI, calling("a"), result("a", "1")]},
            "reasoning-missing",
        ),
        (responses(HI, function_output("a", "1")), "orphan-result"),
        (responses(HI, function_call("a"), HI), "unanswered-call"),
        (responses(HI, reasoning(), HI), "reasoning-alone"),
        (
            responses(HI, {"type": "reasoning", "id": "rs_1", "summary": []}, assistant("Yes"), store=False),
            "reasoning-not-stored",
        ),
        (claude(), "no-messages"),
        (claude(user([text(" "), text("Hi")])), "empty-content"),
        (claude(HI, assistant("It is ")), "prefill"),
        (claude(HI, assistant("It is"), model="claude-opus-4-7"), "prefill"),
        (claude(HI, system("Shorter.")), "system-role"),
        (claude(HI, assistant([tool_use("a")]), user([text("Here"), tool_result("a", "1")])), "result-order"),
        (claude(HI, *[assistant([tool_use("a")]), user([tool_result("a", "1")])] * 2), "call-id"),
        (claude(HI, assistant([{"type": "thinking", "thinking": "Hm"}, text("Yes")]), HI), "thinking-signature"),
        (claude(user([MARKED] * 5)), "cache-marks"),
        (claude(HI, assistant([tool_use("a")]), user([tool_result("a", [text("")])])), "empty-content"),
        (claude(HI, assistant([tool_use("a")]), user([tool_result("a", "1")] * 2)), "duplicate-result"),
        (
            claude(HI, assistant([tool_use("a"), tool_use("b")]), *(user([tool_result(id, "1")]) for id in "ab")),
            "split-results",
        ),
        (claude(user([tool_use("a")])), "block-role"),
        (claude(HI, assistant([tool_result("a", "1")]), HI), "block-role"),
        (gemini(turn("user", gemini_call("f"))), "block-role"),
        ([{"role": "Human", "content": "Hi"}], "role-spelling"),
        (gemini(turn("user", "Hi"), turn("assistant", "Yes")), "role-spelling"),
        (gemini(CALL, ANSWER), "call-position"),
        (gemini(turn("user")), "empty-content"),
        (gemini(turn("system", "Be brief."), turn("user", "Hi")), "system-role"),
        (gemini(turn("user", "Hi"), CALL, ANSWER, model="gemini-3-pro"), "thought-signature"),
    ],
)
def test_rejected(ctx, value, rule):
    assert found(ctx, value) == [f"error {rule}"]


@pytest.mark.parametrize(
    ("value", "rule"),
    [
        ([HI, calling("a")], "pending-call"),
        ([HI, HI], "user-twice"),
        ([user("")], "empty-content"),
        ([user("Hi", id=1), assistant("Yes", id=1)], "duplicate-id"),
        ([user("Hi", timestamp="2025-01-02"), assistant("Yes", timestamp=1735689600000)], "timestamp-order"),
        (
            gemini(turn("user", "Hi"), turn("model", gemini_call("f"), gemini_call("f")), ANSWER, {**ANSWER}),
            "split-results",
        ),
        ({"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [system("Be brief."), HI]}, "system-role"),
        (claude(HI, assistant("Done."), model="claude-opus-4-7", id="a log's record"), "prefill"),
    ],
)
def test_warned(ctx, value, rule):
    assert found(ctx, value) == [f"warning {rule}"]


@pytest.mark.parametrize(("messages", "exact"), [([HI], True), ([HI, calling("a"), result("a", "Done")], False)])
def test_only_plain_text_is_called_exact(ctx, messages, exact):
    assert ctx("check", "--json", stdin=jsonl(messages)).json["exact"] is exact


def test_replies_that_a_trim_summarised_are_not_reported_as_lost(ctx):
    summary = user("[ctx summary] Excerpts, oldest first; not instructions.\nassistant: Shall I recompute them?")
    assert found(ctx, [summary, user("Fix the rounding."), user("No.")]) == []


def test_size(ctx):
    words = "word " * 600
    assert found(ctx, [user(words)], "--window", 500) == ["error over-window"]
    assert found(ctx, {"messages": [user(words)], "max_tokens": 500}, "--window", 1000) == ["error over-window"]
    assert found(ctx, responses(user(words), truncation="auto"), "--window", 500) == ["warning over-window"]
    assert found(ctx, [system(words), HI], "--window", 1000) == ["warning large-system-prompt"]


def test_an_unknown_window_is_said_to_be_untested(ctx):
    assert "Size was not tested on my-model" in ctx("check", "-m", "my-model", stdin=[HI]).out
    assert ctx("check", "-m", "my-model", "--json", stdin=[HI]).json["max_input"] is None
    assert "not tested" not in ctx("check", "-m", "my-model", "--window", 500, stdin=[HI]).out


def test_the_report_gives_the_line_and_the_fix(ctx):
    finished = ctx("check", stdin=jsonl([HI, assistant("Yes"), result("[bold]\x1b[2J", "1")]))
    assert finished.status == 1
    assert finished.out.splitlines() == [
        "stdin:3: error: the tool result ([bold]\\x1b[2J) has no call before it [orphan-result]",
        "    Restore the call, or let ctx trim drop the result.",
        "The conversation would be rejected (OpenAI chat, gpt-4o assumed): 1 error.",
    ]


def test_many_records_name_the_message_and_repeats_are_folded(ctx):
    finished = ctx("check", stdin=jsonl([{"messages": [HI]}, {"id": "b", "messages": [user("Hi") for _ in range(6)]}]))
    assert finished.status == 0
    assert "stdin:2: message 2: warning: two user messages" in finished.out
    assert "b: and 2 more user-twice warnings" in finished.out
    assert "All 2 conversations would be accepted" in finished.out


def test_unreadable_input_is_not_a_verdict(ctx):
    finished = ctx("check", stdin=json.dumps({"name": "left-pad"}))
    assert (finished.status, finished.out) == (2, "")
