"""What a coding agent keeps, and how it gets back what it lost."""

import json
import re
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxcli
from ctxcli.core.transcript import Call
from ctxcli.engine.agent.tools import ToolUse, lasting_spans, tool_use
from ctxcli.engine.shorten import shorten
from ctxcli.engine.strategies import PRESETS
from tests.builders import assistant, calling, result, system, user
from tests.trim.conversations import FORMATS, conversations
from tests.trim.test_promises import check_promises

TASK = user("Move the invoices to the new ledger.")
IDS = count()


def source(name, lines=120):
    return "\n".join(f"{n}\t    total_{name}_{n} = ledger.post(invoice, {n})" for n in range(lines))


def step(name, output, **arguments):
    id = f"call_{next(IDS)}"
    return [calling(id, name=name, arguments=arguments), result(id, output)]


def read(name, lines=120):
    return step("Read", source(name, lines), file_path=f"/app/{name}.py")


def reads(number):
    return [message for n in range(number) for message in read(f"other{n}")]


def size(messages):
    return ctxcli.count(messages)["context_tokens"]


def sent(messages):
    calls = [call["function"]["arguments"] for m in messages for call in m.get("tool_calls", ())]
    return "\n".join([*(m["content"] or "" for m in messages), *calls])


def words(text):
    return len(text.split())


@pytest.mark.parametrize("stable", [False, True])
def test_the_users_words_and_the_plan_stay_in_place(stable):
    answer = step("AskUserQuestion", "Round half up.", question="How should I round?")
    refusal = step("Bash", "The user doesn't want to proceed with this tool use. Use uv.", command="pip install x")
    old_plan, plan = (step("TodoWrite", "Saved.", todos=[{"content": item}]) for item in ("Look around", "Post them"))
    rule = user("Two rules:\n- no new tables\n- keep the old ids")
    offer = assistant("Shall I also drop the archive?")
    log = [TASK, *old_plan, *answer, *refusal, *reads(3), offer, rule, *plan, *reads(12), user("Go on."), *reads(4)]
    trimmed = ctxcli.trim(log, max_tokens=6000, stable=stable)
    wanted = [TASK, *answer, *refusal, offer, rule, *plan]
    assert [message for message in trimmed if message in wanted] == wanted
    assert old_plan[0] not in trimmed


@pytest.mark.parametrize("stable", [False, True])
def test_a_newest_result_that_fills_the_budget_gives_way_to_the_users_words(stable):
    rule = user("Keep the old ids.")
    log = [TASK, *reads(2), rule, *reads(2), user("Go on."), *read("huge", 900)]
    trimmed = ctxcli.trim(log, max_tokens=5000, stable=stable)
    assert TASK in trimmed and rule in trimmed and size(trimmed) <= 5000
    assert "[ctx cut" in trimmed[-1]["content"] and size(trimmed[-2:]) > 4000


def test_a_list_of_tasks_stays_until_it_is_finished():
    made = [*step("TaskCreate", "#1", subject="Post"), *step("TaskCreate", "#2", subject="Verify")]
    first, second = (step("TaskUpdate", "Done.", taskId=id, status="completed") for id in "12")
    assert all(m in ctxcli.trim([TASK, *made, *first, *reads(20)], max_tokens=4000) for m in made + first)
    assert made[0] not in ctxcli.trim([TASK, *made, *first, *second, *reads(20)], max_tokens=4000)


@pytest.mark.parametrize("strategy", PRESETS)
def test_every_preset_keeps_the_task_behind_an_applications_own_message(strategy):
    log = [system("You write code."), user("<environment>/app</environment>"), TASK, *reads(6), user("Go on.")]
    assert TASK["content"] in sent(ctxcli.trim([*log, *reads(6)], strategy=strategy, max_tokens=3000))


@pytest.mark.parametrize(
    "later",
    [
        step("Read", source("edited"), file_path="/app/ledger.py"),
        step("Write", "Written.", file_path="/app/ledger.py", content="pass"),
        step("Bash", source("ledger"), command="python show.py"),
    ],
    ids=["read again", "written", "repeated"],
)
def test_an_outdated_result_goes_before_an_older_one(later):
    log = [TASK, *read("older"), *read("ledger"), *later, *reads(2)]
    trimmed = ctxcli.trim(log, max_tokens=size(log) - 300)
    changed = [message for message in log if message not in trimmed]
    assert changed == [log[4]]


@pytest.mark.parametrize(
    "later",
    [
        step("Read", source("part"), file_path="/app/ledger.py", offset=500),
        step("Read", "The file has not changed.", file_path="/app/ledger.py"),
        step("Write", "Error: the disk is full", file_path="/app/ledger.py", content="pass"),
    ],
    ids=["another part", "unchanged", "failed"],
)
def test_a_read_is_not_replaced_by_less(later):
    log = [TASK, *step("Bash", source("noise", 400), command="make"), *read("ledger"), *later, *reads(1)]
    changes = ctxcli.Trimmer(max_tokens=size(log) - 300).explain(log).changes
    assert changes and not any("later" in change.reason for change in changes)


def test_only_the_latest_screenshot_outlasts_text():
    def shot(id):
        image = {"type": "image", "source": {"type": "url", "url": f"https://example.com/{id}.png"}}
        call = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": f"shot {id}"}}
        return [assistant([call]), user([{"type": "tool_result", "tool_use_id": id, "content": [image]}])]

    request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [TASK, *shot("a"), *shot("b"), *shot("c")]}
    text = json.dumps(ctxcli.trim(request, max_tokens=size(request) * 3 // 5))
    assert ["a.png" in text, "b.png" in text, "c.png" in text] == [False, False, True]


def test_the_working_file_and_the_open_failure_outlast_newer_reads_and_the_rest_leaves_a_trail():
    log = "\n".join(["Exit code 1", *(f"test_{n} ok" for n in range(300)), "FAILED test_rounding", *["ok"] * 300])
    edit = step("Edit", "Edited.", file_path="/app/ledger.py", old_string="a", new_string="b")
    lost = step("Bash", "Exit code 2", command="make docs")
    messages = [TASK, *lost, *read("ledger"), *step("Bash", log, command="pytest"), *reads(14), *edit]
    text = sent(ctxcli.trim(messages, max_tokens=7000))
    assert text.count("total_ledger_") > 60 > text.count("total_other9_") and "FAILED test_rounding" in text
    assert 'tool Bash("make docs") failed' in text
    assert all(f"/app/other{n}.py" in text for n in range(14))


@pytest.mark.parametrize("strategy", ["auto", "mask", "clip", "tokens", "roles"])
@pytest.mark.parametrize("stable", [False, True])
def test_every_marker_leads_back_to_its_original(strategy, stable):
    rows = json.dumps([{"id": n, "memo": "paid in full"} for n in range(400)])
    log = [TASK, *reads(5), *step("Bash", rows, command="ledger list"), *read("big", 400), *read("last", 10)]
    originals = {message["tool_call_id"]: message["content"] for message in log if message["role"] == "tool"}
    trimmed = ctxcli.trim(log, strategy=strategy, max_tokens=5000, stable=stable)
    again = ctxcli.trim(trimmed, strategy=strategy, max_tokens=size(trimmed) * 3 // 4)
    changed = [m for m in trimmed + again if m["role"] == "tool" and m not in log]
    assert changed
    for message in changed:
        assert ctxcli.show(re.search(r"ref:\w{8}", message["content"])[0], log) == originals[message["tool_call_id"]]


def test_the_tool_definition_is_one_that_ctx_reads_as_a_tool():
    for api, key in (("chat", "messages"), ("anthropic", "messages"), ("responses", "input")):
        request = {"model": "claude-sonnet-4-5" if api == "anthropic" else "gpt-4o", key: [TASK]}
        assert size({**request, "tools": [ctxcli.show_tool(api)]}) > size(request) + 50
    with pytest.raises(ctxcli.CtxError, match="anthropic"):
        ctxcli.show_tool("antropic")


def test_ctx_toml_names_further_tools():
    asked = step("Consult", "Never round down. " * 60, topic="rounding")
    log = [TASK, *asked, *reads(20)]
    assert asked[1] not in ctxcli.trim(log, max_tokens=3000)
    Path("ctx.toml").write_text('[tools]\nask = ["consult"]')
    assert asked[1] in ctxcli.trim(log, max_tokens=3000)
    Path("ctx.toml").write_text('[tools]\nasks = ["consult"]')
    with pytest.raises(ctxcli.CtxError, match="kind of tool"):
        ctxcli.trim(log, max_tokens=3000)


def test_a_tool_that_ctx_toml_calls_a_read_is_replaced_by_the_next_on_the_same_thing():
    first, other, second = (step("fetch_page", source(n), page=page) for n, page in enumerate("aba"))
    log = [TASK, *other, *first, *second, *step("think", "Noted.")]
    Path("ctx.toml").write_text('[tools]\nread = "fetch_page"')
    trimmed = ctxcli.trim(log, max_tokens=size(log) - 300)
    assert [message for message in log if message not in trimmed] == [first[1]]


def on_files(node, numbers):
    """A generated request whose calls read, write and run things."""
    if isinstance(node, list):
        return [on_files(child, numbers) for child in node]
    if not isinstance(node, dict):
        return node
    for key in {"arguments", "input", "args"} & node.keys() if "name" in node else ():
        path, body = f"src/{(number := next(numbers)) % 2}.py", source(number, 30)
        arguments = [{"path": path, "content": body}, {"cmd": f"cat {path}"}, {"cmd": "make"}][number % 3]
        return {**node, key: json.dumps(arguments) if key == "arguments" else arguments}
    return {key: on_files(child, numbers) for key, child in node.items()}


@pytest.mark.parametrize("spell", FORMATS[:5])
@settings(max_examples=12)
@given(said=conversations(), share=st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9]), stable=st.booleans())
def test_the_promises_hold_on_coding_runs(spell, said, share, stable):
    check_promises(on_files(spell(said), count()), "auto", share, ("--stable",) * stable)


def test_mask_spares_excluded_tools_and_can_clear_inputs():
    spared, written = step("Memory", source("m")), step("Write", source("w"), path="a.py", content=source("body"))
    stage = {"name": "mask", "keep": 1, "exclude_tools": ["memory"], "clear_inputs": True}
    trimmed = ctxcli.trim([TASK, *spared, *written, *reads(1)], strategy=[stage])
    assert trimmed[1:3] == spared and len(trimmed) == 5 and written[0] not in trimmed


@pytest.mark.parametrize(("pause", "long_lived", "cuts"), [(200, False, False), (400, False, True), (400, True, False)])
def test_a_stable_run_is_cut_early_once_its_cache_has_expired(pause, long_lived, cuts):
    def trimmed(messages, pause=0):
        times = [1_750_000_000 + n for n in range(len(messages))]
        times[-1] += pause
        timed = [{**message, "timestamp": time} for message, time in zip(messages, times, strict=True)]
        mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}} if long_lived else {}
        request = {"messages": [system([{"type": "text", "text": "Hi", **mark}]), *timed]}
        return ctxcli.trim(request, model="claude-sonnet-4-5", max_tokens=20_000, stable=True)["messages"]

    log = [TASK, *reads(14)]
    assert len(trimmed(log[:13], 9000)) == 14  # it has always fitted
    before, after = trimmed(log[:-2]), trimmed(log, pause)
    assert "[ctx " in json.dumps(before)
    assert (after[: len(before)] != before) == cuts


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "target"),
    [
        ("mcp__fs__read_file", {"path": "a.py"}, "read", "a.py"),
        ("editor", {"command": "view", "path": "a.py"}, "read", "a.py"),
        ("editor", {"command": "create", "path": "a.py", "file_text": "x"}, "write", "a.py"),
        ("change", {"filePath": "a.py", "oldString": "x"}, "edit", "a.py"),
        ("apply_patch", "*** Begin Patch\n*** Update File: a.py\n", "edit", "a.py"),
        ("shell", {"command": ["bash", "-lc", "sed -n 1,9p a.py"]}, "read", "sed -n 1,9p a.py"),
        ("local_shell", {"action": {"command": ["rg", "x"]}}, "search", "rg x"),
        ("exec", 'text(await tools.exec_command({"cmd": "rg \\"x\\""}))', "search", 'rg "x"'),
        ("exec", 'await tools.apply_patch("*** Begin Patch\\n*** Add File: a.py\\n+x")', "edit", "a.py"),
        ("exec", "await tools.update_plan({plan: []})", "plan", ""),
        ("get_order", {"id": "7"}, "other", ""),
        ("http_get", {"path": "/orders/7"}, "other", ""),
        ("odd", [1], "other", ""),
    ],
)
def test_a_calls_shape_says_what_it_does(name, arguments, kind, target):
    use = tool_use(Call("1", name, arguments if isinstance(arguments, str) else json.dumps(arguments)))
    assert (use.kind, use.target) == (kind, target)


def test_output_that_only_mentions_a_refusal_is_not_the_users():
    def is_users_words(result):
        return bool(lasting_spans(ToolUse("other"), result))

    assert is_users_words("exec command rejected by user") and is_users_words("用户拒绝了此操作")
    assert not is_users_words('12: raise Refused("rejected by user")')


def test_json_keeps_whole_rows_and_counts_the_rest():
    rows = [{"id": n, "memo": "paid in full on the day " * 6, "tags": list("abcdefgh")} for n in range(50)]
    kept = json.loads(shorten(json.dumps({"page": 1, "rows": rows}), 200, words, "ref:3fa9c2d1"))["rows"]
    (marker,) = [row for row in kept if row not in rows]
    assert marker == f"[ctx cut {51 - len(kept)} items, ref:3fa9c2d1]" and len(kept) > 3


def test_a_test_log_keeps_its_failures_and_its_summary():
    passes = [f"tests/test_ledger.py::test_{n} PASSED" for n in range(200)]
    failure = ["--- FAIL: TestRounding (0.00s)", "    ledger_test.go:41: got 2, want 3"]
    text = shorten("\n".join([*passes, *failure, *passes, "1 failed, 400 passed in 2s"]), 120, words)
    assert "\n".join(failure) in text and text.endswith("1 failed, 400 passed in 2s")


def test_a_long_answer_keeps_its_opening_and_its_closing_question():
    opening, question = "The totals differ by a cent. " * 4, "I could round each line, or only the sum. " * 4 + "Which?"
    text = shorten("\n".join([opening, *(f"- point {n}" for n in range(90)), question]), 500, len)
    assert text.startswith(opening) and text.endswith(question)


def test_a_search_keeps_a_line_about_each_file():
    hits = [f"src/{name}.py:{n}: post(invoice)" for name in "abcdefgh" for n in range(40)]
    text = shorten("\n".join(hits), 100, words)
    assert all(f"src/{name}.py:0: post(invoice)" in text for name in "abcdefgh")


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_no_cut_falls_inside_a_word_or_a_path(separator):
    names = [f"/srv/{'ledger/' * (n % 19)}invoice-{n}.tar.gz" for n in range(150)]
    for limit in range(60, 1500, 37):
        text = shorten(separator.join(names), limit, len)
        assert len(text) <= limit
        assert set(re.sub(r"\[ctx cut.*?\]|…", " ", text).split()) <= set(names)


def timed(messages, pause):
    """A second apart, with a pause before the last."""
    times = [1_750_000_000 + n + pause * (n == len(messages) - 1) for n in range(len(messages))]
    return [{**message, "timestamp": time} for message, time in zip(messages, times, strict=True)]


def test_a_file_that_the_user_names_comes_back_once_the_cache_has_expired():
    log = [TASK, *read("ledger", 25), *reads(40), assistant("Done."), user("ledger.py still rounds down.")]
    warm, cold = (ctxcli.Trimmer(max_tokens=12_000, stable=True).explain(timed(log, pause)) for pause in (5, 9000))
    assert warm.request[:-2] == ctxcli.trim(timed(log, 5)[:-2], max_tokens=12_000, stable=True)
    assert cold.tokens < warm.tokens and source("ledger", 25) in sent(cold.request)
    assert sum(change.tokens_saved for change in cold.changes) == cold.tokens_before - cold.tokens


def test_the_trail_quotes_no_old_plan_and_no_list_of_names():
    old, new = (step("update_plan", "Saved.", plan=[{"step": item}]) for item in ("Look around", "Post them"))
    report = step("Survey", "I read PostInvoice and LedgerRow in src/post.py at 324-328. " * 40, prompt="Look.")
    trimmed = ctxcli.trim([TASK, *old, *report, *reads(30), *new, *reads(2)], max_tokens=4000)
    (note,) = [message["content"] for message in trimmed if sent([message]).startswith("[ctx summary]")]
    assert "Look around" not in sent(trimmed) and "LedgerRow" not in note


ROWS = [{"id": n, "memo": "paid in full on the day " * 12} for n in range(50)]


@pytest.mark.parametrize(("before", "after"), [("\ufeff", ""), ("Exit code: 0\r\nOutput:\r\n", "\n</output>")])
def test_json_inside_a_shells_wrapper_keeps_whole_rows(before, after):
    text = shorten(before + json.dumps(ROWS, indent=2) + after, 300, words)
    assert text.startswith(before) and text.endswith(after)
    kept = json.loads(text.removeprefix(before).removesuffix(after))
    assert [row for row in kept if row not in ROWS] == [f"[ctx cut {51 - len(kept)} items]"]


@pytest.mark.parametrize("limit", [500, 900, 2000])
def test_json_lines_and_rows_by_key_stay_whole_and_are_counted(limit):
    lines = list(map(json.dumps, ROWS))
    kept = shorten("\n".join(lines), limit, len).split("\n")
    assert [line for line in kept if line not in lines] == [f"[ctx cut {51 - len(kept)} items]"]
    *rows, (marker, _) = json.loads(shorten(json.dumps({row["id"]: row for row in ROWS}), limit, len)).items()
    assert [row for _, row in rows] == ROWS[: len(rows)] != [] and marker == f"[ctx cut {50 - len(rows)} keys]"


def test_numbers_stay_as_they_were_written():
    row = '{"price":10.10,"huge":1e400,"rate":0.12345678901234567890123,"id":123456789012345678901234}'
    assert row in shorten(f"[{','.join([row] * 50)}]", 300, len)


@pytest.mark.parametrize(
    "failure", ["\x1b[31mFAILED\x1b[0m test_sum", "  ✕ sums (4 ms)", "thread 'sum' panicked at src/lib.rs:4:5:"]
)
def test_a_failure_outranks_passing_tests_that_speak_of_errors(failure):
    passes = [f"  ✓ gives an error for field {n}" for n in range(200)]
    assert failure in shorten("\n".join([*passes, failure, *passes]), 120, words)


@pytest.mark.parametrize("path", ["C:\\用户\\王伟\\报告{}.docx", "/app/[id]/(shop)/page{}.tsx"])
def test_no_cut_falls_inside_a_path_with_brackets_or_chinese(path):
    names = [path.format(n) for n in range(90)]
    for limit in range(90, 300, 7):
        assert set(re.sub(r"\[ctx cut.*?\]", " ", shorten(" ".join(names), limit, len)).split()) <= set(names)


def test_a_script_without_spaces_is_cut_at_its_punctuation():
    clauses = [
        "朝は大きな食堂でビュッフェスタイルの料理をどうぞ",
        "コーヒーとオレンジジュース",
        "请在退房之前把钥匙交给前台",
    ]
    text = "{}、{}・{}。".format(*clauses) * 20
    for limit in range(120, 400, 7):
        assert set(re.split(r"[、・。]| ?\[ctx cut.*?\] ?", shorten(text, limit, len))) <= {"", *clauses}


def test_a_users_message_that_looks_like_output_stays_in_a_run_with_tools():
    said = user("Result: it works, but never touch the archive.")
    log = [TASK, *reads(2), assistant("Try:\n```sh\nmake\n```"), said, *reads(30), user("Go on."), *reads(2)]
    assert said in ctxcli.trim(log, max_tokens=4000)
