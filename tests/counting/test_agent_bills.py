"""What coding agents' logs were billed, by the quick sums and by the full readers. All logs are made up."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.builders import assistant, jsonl, user
from tests.formats.samples import item, rollout, said, text, tool_result, tool_use
from tests.reading.support import save

SONNET = "claude-sonnet-4-5"  # $3 in, $15 out
AT = "2026-11-03T10:00:00.000Z"


@pytest.fixture
def bill(ctx):
    """The requests, input, output and dollars of these logs, once both ways of counting agree on them."""

    def count(*logs, warns=None):
        paths = [
            save(f"{number}.jsonl", jsonl(log)) if isinstance(log, list) else log for number, log in enumerate(logs)
        ]
        quick, full = ctx("count", *paths, "--total"), ctx("count", *paths, "--json")
        assert (quick.status, full.status) == (0, 0), quick.err
        sums = [quick.json[key] for key in ("requests", "input_tokens", "output_tokens", "cost_usd")]
        turns = [turn for row in full.lines for turn in row["turns"]]
        added = (sum(turn[key] for turn in turns) for key in ("input_tokens", "output_tokens", "cost_usd"))
        assert [len(turns), *added] == pytest.approx(sums)
        assert warns in quick.err and warns in full.err if warns else "warning" not in quick.err, quick.err
        return pytest.approx(sums)

    return count


def by(ctx, key, *flags):
    return {row[key]: row["input_tokens"] for row in ctx("count", *flags, "--by", key, "--json").lines}


def roles(ctx, *flags):
    return [message["role"] for message in ctx("trim", *flags).json["messages"]]


# Claude Code


def session(name, *events, **common):
    chain = ({"uuid": f"{name}{at}", "parentUuid": f"{name}{at - 1}" if at else None} for at in range(len(events)))
    return [
        {"sessionId": name, "timestamp": AT, **ids, **common, **one} for ids, one in zip(chain, events, strict=True)
    ]


def prompt(content="Go on.", **fields):
    return {"type": "user", "message": user(content), **fields}


def reply(id, sent, output=0, content=None, stop="end_turn", **fields):
    usage = {"input_tokens": sent, "output_tokens": output}
    message = assistant([content or text("Done.")], id=id, model=SONNET, usage=usage, stop_reason=stop)
    return {"type": "assistant", "message": message, **fields}


def test_a_relay_that_gives_every_reply_one_id(ctx, bill):
    first = session("a", prompt(), reply("relay", 1000), prompt(), reply("relay", 2000))
    other = session("b", prompt(), reply("relay", 1000), timestamp="2026-11-03T11:00:00Z")
    assert bill(first, other) == [3, 4000, 0, 0.012]
    assert roles(ctx, "0.jsonl") == ["user", "assistant"] * 2
    assert bill(first, first, warns="billed 2 responses only in the first") == [2, 3000, 0, 0.009]


def test_a_search_has_its_fee(bill):
    found = prompt([tool_result("a", "Hits")], toolUseResult={"searchCount": 2})
    assert bill(session("a", prompt(), reply("m", 1000, content=tool_use("a")), found)) == [1, 1000, 0, 0.023]


def test_output_is_estimated_only_where_the_final_usage_is_missing(ctx, bill):
    long = text("word " * 2000)
    assert bill(session("a", prompt(), reply("m", 1000, 1, long))) == [1, 1000, 1, 0.003015]
    save("open.jsonl", jsonl(session("a", prompt(), reply("m", 1000, 1, long, stop=None))))
    counted = ctx("count", "open.jsonl", "--total")
    assert 2000 <= counted.json["output_tokens"] < 3500 and counted.json["estimated_conversations"] == 1
    assert "no final usage" in counted.err


def test_a_compaction_is_billed_from_the_calls_outside_the_conversation(ctx, home):
    call = {"type": "model_call", "source": "compact"}
    calls = [call | {"sent": {"model": SONNET}}, call | {"came": {"usage": {"input_tokens": 700}}}]
    events = session("a", *({"type": "attachment", "attachment": one} for one in calls), agentId="model-calls")
    save(".claude/projects/app/a/subagents/model-calls/calls.jsonl.record", jsonl(events))
    save(".claude/projects/app/a.jsonl", jsonl(session("a", prompt(), reply("m", 1000), gitBranch="main")))
    assert by(ctx, "agent", "--app", "claude-code") == {"claude-code": 1000, "claude-code/compact": 700}
    assert by(ctx, "branch", "--app", "claude-code") == {"main": 1000, None: 700}
    assert ctx("audit", "--app", "claude-code", "--json").json["changes"] == []


def test_a_sessions_stated_cost_is_compared_with_all_its_files(bill):
    def closed(dollars):
        return {"type": "cost-state", "totalCostUSD": dollars, "startTime": 17}

    main = session("a", prompt(), reply("m1", 10_000), closed(0.09))
    subagent = session("s", prompt(), reply("m2", 20_000), sessionId="a", agentId="x", isSidechain=True)
    fork = session("f", prompt(), reply("m3", 10_000), closed(0.12))
    assert bill(main, warns="states a cost of $0.0900, but the usage in it comes to $0.0300") == [1, 10_000, 0, 0.03]
    assert bill(main, subagent, fork) == [3, 40_000, 0, 0.12]


def result(sent, output, spent, dollars):
    totals = {"inputTokens": spent[0], "outputTokens": spent[1], "costUSD": dollars}
    usage = {"input_tokens": sent, "output_tokens": output}
    fields = {"usage": usage, "modelUsage": {SONNET: totals}, "total_cost_usd": dollars}
    return {"type": "result", "subtype": "success", "session_id": "run", **fields}


def test_an_sdk_stream_takes_its_output_from_the_result(ctx, bill):
    stream = [
        reply("m1", 1000, 1, tool_use("a", "Task"), stop=None),
        prompt("Look it up.", parent_tool_use_id="a"),
        reply("m2", 500, 1, stop=None, parent_tool_use_id="a", subagent_type="Explore"),
        prompt([tool_result("a", "Found.")]),
        reply("m3", 2000, 1, stop=None),
        result(3000, 400, (4000, 600), 0.021),
    ]
    assert bill([{"session_id": "run", **event} for event in stream]) == [4, 4000, 600, 0.021]
    assert by(ctx, "agent", "0.jsonl") == {"agent-sdk": 3000, "agent-sdk/Explore": 500, "agent-sdk/other": 500}
    assert "Look it up" not in ctx("trim", "0.jsonl").out


def test_the_results_of_resumed_runs_whether_or_not_their_totals_run_on(bill):
    first = [result(1000, 0, (1000, 0), 0.003)]
    assert bill([result(2000, 0, (3000, 0), 0.009)], first) == [2, 3000, 0, 0.009]
    assert bill(first, [result(2000, 0, (2000, 0), 0.006)]) == [2, 3000, 0, 0.009]


def test_a_runs_sum_is_not_the_size_of_a_request(ctx, bill):
    assert bill([result(900_000, 0, (900_000, 0), 2.7)]) == [1, 900_000, 0, 2.7]
    assert ctx("count", "0.jsonl", "--fail-over", 100_000).status == 0


@pytest.mark.parametrize("torn", [b'{"type": "user", "mess', '{"type": "user", "text": "好'.encode()[:-1]])
@pytest.mark.parametrize("at", [0, 2])
def test_a_torn_line_is_a_warning_with_app(ctx, home, torn, at):
    lines = jsonl(session("a", prompt(), reply("m1", 1000), prompt(), reply("m2", 2000))).encode().splitlines()
    path = save(".claude/projects/app/a.jsonl", b"\n".join([*lines[:at], torn, *lines[at:]]))
    counted = ctx("count", "--app", "claude-code", "--total")
    assert (counted.json["input_tokens"], f"a.jsonl:{at + 1}" in counted.err) == (3000, True)
    assert ctx("count", path, "--total").status == 2


# Codex


def thread(id, *events, **header):
    opening = rollout("session_meta", {"id": id, **header}), rollout("turn_context", {"model": "gpt-5.4"})  # $2.50 in
    return [{**event, "timestamp": AT} for event in (*opening, item(said("user", "Go on.")), *events)]


def recorded(id, sent):
    return rollout("token_usage_record", {"response_id": id, "usage": {"input_tokens": sent}})


def counted(sent, total):
    info = {"last_token_usage": {"input_tokens": sent}, "total_token_usage": {"input_tokens": total}}
    return rollout("event_msg", {"type": "token_count", "info": info})


def tier(name):
    return rollout("event_msg", {"type": "thread_settings_applied", "thread_settings": {"service_tier": name}})


DONE = item(said("assistant", "Done."))
CHILD = {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "parent", "agent_role": "explorer"}}}}


def test_the_fast_tier_lasts_until_it_is_turned_off(bill):
    log = thread("a", tier("priority"), DONE, counted(1000, 1000), tier("default"), DONE, counted(1000, 2000))
    assert bill(log) == [2, 2000, 0, 0.0075]


def test_a_compaction_is_billed_from_its_record_or_said_to_be_missing(bill):
    history = {"replacement_history": [{"type": "compaction", "encrypted_content": "gAAA"}]}
    before, after = (DONE, recorded("r1", 1000), counted(1000, 1000)), (DONE, recorded("r3", 400), counted(400, 1400))
    compaction = recorded("r2", 2000), rollout("compacted", {**history, "compaction_response_id": "r2"})
    assert bill(thread("a", *before, *compaction, counted(0, 1000), *after)) == [3, 3400, 0, 0.0085]
    assert bill(thread("a", *before, rollout("compacted", history), *after), warns="too low") == [2, 1400, 0, 0.0035]


@pytest.mark.parametrize("order", [1, -1])
def test_a_subagent_that_repeats_its_parents_usage(bill, order):
    parent = thread("parent", DONE, recorded("r1", 1000), counted(1000, 1000))
    child = thread("child", DONE, counted(1000, 1000), DONE, recorded("r2", 200), counted(200, 1200), **CHILD)
    assert bill(*[parent, child][::order], warns="billed 1 response only") == [2, 1200, 0, 0.003]


def test_subagents_whose_requests_are_the_same_size(ctx, bill):
    twins = (thread(id, DONE, recorded(id, 1000), counted(1000, 1000), git={"branch": "fix"}, **CHILD) for id in "ab")
    assert bill(*twins) == [2, 2000, 0, 0.005]
    assert by(ctx, "agent", ".") == {"codex/explorer": 2000}
    assert by(ctx, "branch", ".") == {"fix": 2000}


def test_a_running_total_that_is_more_than_its_requests(bill):
    log = thread("a", DONE, counted(1000, 1000), DONE, counted(1000, 7000))
    assert bill(log, warns="running total has 5,000 input tokens") == [2, 2000, 0, 0.005]


def test_a_search_has_its_fee_and_opening_a_page_has_none(bill):
    calls = (item({"type": "web_search_call", "action": {"type": kind}}) for kind in ("search", "open_page"))
    assert bill(thread("a", *calls, DONE, counted(1000, 1000))) == [1, 1000, 0, 0.0125]


def test_codex_exec_bills_each_run_for_what_it_added(ctx):
    def run(total):
        items = (
            {"type": "command_execution", "command": "ls", "aggregated_output": "a.py"},
            {"type": "agent_message", "text": "Done."},
        )
        usage = {"input_tokens": total, "cached_input_tokens": total // 2, "output_tokens": total // 100}
        done = ({"type": "item.completed", "item": one} for one in items)
        return jsonl([{"type": "thread.started", "thread_id": "t"}, *done, {"type": "turn.completed", "usage": usage}])

    save("runs/10.jsonl", run(50_000))
    save("runs/9.jsonl", run(20_000))
    for finished in ctx("count", "runs", "--total"), ctx("count", "--total", stdin=run(20_000) + run(50_000)):
        figures = [finished.json[key] for key in ("requests", "input_tokens", "cached_tokens", "output_tokens")]
        assert figures == [4, 50_000, 25_000, 500]


# Qwen Code, Cline and opencode


def test_qwen_code_bills_replies_once_and_subagents_from_telemetry(ctx, bill, home):
    def telemetry(sent, **fields):
        event = {"event.name": "qwen-code.api_response", "model": SONNET, "input_token_count": sent, **fields}
        return {"type": "system", "systemPayload": {"uiEvent": event}}

    def spoke(kind, part, sent=None):
        billed = {"model": SONNET, "usageMetadata": {"promptTokenCount": sent}} if sent else {}
        return {"type": kind, "message": {"parts": [part]}, **billed}

    events = session(
        "q",
        spoke("user", {"text": "看看 cart.py"}),
        telemetry(1000),
        spoke("assistant", {"functionCall": {"id": "a", "name": "agent", "args": {}}}, 1000),
        *[telemetry(500, subagent_name="reader")] * 2,
        spoke("tool_result", {"functionResponse": {"id": "a", "name": "agent", "response": {"output": "好"}}}),
        spoke("assistant", {"text": "看完了"}, 2000),
    )
    save(".qwen/projects/app/chats/q.jsonl", jsonl(events))
    assert bill("--app=qwen-code") == [4, 4000, 0, 0.012]
    assert by(ctx, "agent", "--app", "all") == {"qwen-code": 3000, "qwen-code/reader": 1000}
    turns = ctx("count", "--app", "qwen-code", "--json", "--recount").json["turns"]
    assert [(turn["input_tokens"], "context_restarted" in turn) for turn in turns[:2]] == [(500, False)] * 2
    assert roles(ctx, "--app", "qwen-code") == ["user", "assistant", "tool", "assistant"]


def test_cline_counts_the_cache_inside_its_input_and_a_fork_once(ctx, bill, home):
    def answer(id, content, sent):
        metrics = {"inputTokens": sent, "cacheReadTokens": sent // 2, "outputTokens": 0}
        return assistant([content], id=id, ts=1793700000000, modelInfo={"id": SONNET}, metrics=metrics)

    asked = user([text('<user_input mode="act">Check the cart.</user_input>')], id="u", ts=1793700000000)
    messages = [
        asked,
        answer("a1", tool_use("a"), 1000),
        user([tool_result("a", "ok")]),
        answer("a2", text("Ok"), 2000),
    ]
    for name, held in {"1": messages[:2], "2": messages}.items():
        save(f".cline/data/sessions/{name}/{name}.messages.json", json.dumps({"sessionId": name, "messages": held}))
        save(f".cline/data/sessions/{name}/{name}.json", json.dumps({"cwd": "/srv/shop"}))
    assert bill("--app=cline", warns="billed 1 response only") == [2, 3000, 0, 0.00495]
    row = ctx("count", "--app", "cline", "--json").lines[0]
    assert (row["title"], row["project"]) == ("Check the cart.", "/srv/shop")
    unreadable = [*messages[:3], answer("a2", text("Ok"), 0), assistant("Stopped.", id="by-cline")]
    counted = ctx("count", "--total", stdin={"messages": unreadable}).json
    assert (counted["requests"], counted["estimated_conversations"]) == (2, 1)


def test_opencodes_database_and_export_agree(ctx, bill, home):
    def answer(at, part, cost):
        tokens = {"input": 1000, "output": 70, "reasoning": 30, "cache": {"read": 10_000, "write": 0}}
        info = {"role": "assistant", "modelID": SONNET, "time": {"created": 1793700000000 + at}}
        return {"info": info, "parts": [part, {"type": "step-finish", "tokens": tokens, "cost": cost}]}

    call = {"type": "tool", "tool": "read", "callID": "a", "state": {"input": {}, "output": "ok"}}
    messages = [
        {"info": {"role": "user"}, "parts": [text("Go on.")]},
        answer(1, call, 0.0075),
        answer(2, text("Ok"), 0),
    ]
    with closing(sqlite3.connect(save(".local/share/opencode/opencode.db", ""))) as database, database:
        database.execute("CREATE TABLE session (id, parent_id, directory, title, revert, time_created)")
        database.execute("CREATE TABLE message (id, session_id, data, time_created)")
        database.execute("CREATE TABLE part (id, message_id, session_id, data)")
        for id in ("ses_1", "ses_fork"):
            database.execute("INSERT INTO session VALUES (?, NULL, '/srv', 'Cart', NULL, 0)", (id,))
            for at, one in enumerate(messages):
                database.execute("INSERT INTO message VALUES (?, ?, ?, 0)", (f"m{at}", id, json.dumps(one["info"])))
                parts = [(number, f"m{at}", id, json.dumps(part)) for number, part in enumerate(one["parts"])]
                database.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", parts)
    expected = [2, 22_000, 200, 0.015]
    assert bill("--app=opencode", warns="billed 2 responses only") == expected
    assert bill([{"info": {"id": "ses_1"}, "messages": messages}]) == expected
    assert roles(ctx, "--app", "opencode", "--id", "ses_1") == ["user", "assistant", "tool", "assistant"]


def test_an_unknown_application_is_named(ctx):
    finished = ctx("count", "--app", "qwen-cod")
    assert (finished.status, "qwen-code" in finished.err) == (2, True)
