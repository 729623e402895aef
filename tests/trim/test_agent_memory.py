"""What an agent cannot get again outlasts files, and whatever goes can be fetched."""

import json
import re
from pathlib import Path

import pytest

import ctxcli
from ctxcli.engine.strategies import PRESETS
from tests.builders import assistant, system, user
from tests.trim.test_agents import TASK, read, reads, sent, size, source, step

KEPT = "Round with the TEASEL helper."
FILE = source("rates", 200)


def script(code, output, id):
    call = {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": code}
    return [call, {"type": "custom_tool_call_output", "call_id": id, "output": output}]


def requests(log, **options):
    """Each request of the run, as a live caller would trim it."""
    trimmer = ctxcli.Trimmer(stable=True, **options)
    return [trimmer.trim(log[: at + 1]) for at, message in enumerate(log) if message["role"] != "assistant"]


def added(text):
    return step("Read", f"{FILE}\n\n{text}", file_path="/app/rates.py")


LASTING = {
    "Claude Code's rules": added(f"<system-reminder>\nContents of /app/CLAUDE.md:\n\n{KEPT}\n</system-reminder>"),
    "opencode's rules": added(f"<system-reminder>\nInstructions from: /app/AGENTS.md\n{KEPT}\n</system-reminder>"),
    "Gemini CLI's rules": added(f"--- Newly Discovered Project Context ---\n{KEPT}\n--- End Project Context ---"),
    "a queued message": added(f"<system-reminder>\nThe user sent this while you worked:\n{KEPT}\n</system-reminder>"),
    "feedback": added(f"<feedback>\n{KEPT}\n</feedback>"),
    "rules read by a tool": step("Read", f"{source('rule', 30)}\n{KEPT}", file_path="/app/AGENTS.md"),
    "rules read by a command": step("Bash", f"{source('rule', 30)}\n{KEPT}", command="ls; cat .cursor/tax.mdc"),
    "a skill": step("skill", f"{source('skill', 30)}\n{KEPT}\n{source('more', 30)}", skill="release"),
    "a report": step("delegate", KEPT, prompt="Look.", subagent_type="explore"),
    "the next task": step("attempt_completion", KEPT, result="Done."),
}


@pytest.mark.parametrize("early", LASTING.values(), ids=LASTING)
@pytest.mark.parametrize("budget", [{"max_tokens": 4000}, {"max_tokens": 5000, "stable": True}, {"max_tokens": "auto"}])
def test_it_outlasts_files_and_stays_in_its_tool_message(early, budget):
    trimmed = ctxcli.trim([TASK, *early, *(m for n in range(90) for m in read(f"m{n}", 40))], **budget)
    assert [message["role"] for message in trimmed if KEPT in (message["content"] or "")] == ["tool"]
    assert FILE not in sent(trimmed) and source("m1", 40) not in sent(trimmed)


def test_rules_outlast_a_later_read_of_the_file_that_brought_them():
    log = [TASK, *LASTING["Claude Code's rules"], *step("Read", FILE, file_path="/app/rates.py"), *reads(2)]
    assert KEPT in sent(ctxcli.trim(log, max_tokens=size(log) - 300))


def test_a_support_bot_keeps_its_skill():
    orders = [m for n in range(40) for m in step("get_order", json.dumps({"memo": "paid " * 200}), id=n)]
    assert LASTING["a skill"][1] in ctxcli.trim([TASK, *LASTING["a skill"], *orders], max_tokens=3000)


def test_reports_leave_room_for_the_file_in_hand():
    reports = [m for n in range(20) for m in step("Agent", source(f"report{n}", 50), prompt=f"Look at {n}.")]
    text = sent(ctxcli.trim([TASK, *reports, *reads(12), *read("ledger", 40), *read("last", 9)], max_tokens=6000))
    assert source("report19", 50) in text and source("ledger", 40) in text


@pytest.mark.parametrize("files", range(8, 14))
def test_a_result_that_only_points_brings_the_earlier_one_back(files):
    pointer = step("Read", "File unchanged since your last Read.", file_path="/app/ledger.py")
    log = [TASK, *read("ledger", 90), *reads(files), *pointer, *read("next", 5)]
    *_, pointing, following = requests(log, max_tokens=7000)
    assert source("ledger", 90) in sent(pointing) and following[: len(pointing)] == pointing
    assert following == ctxcli.trim(log, max_tokens=7000, stable=True)


def test_a_run_whose_one_tool_is_a_script_is_a_coding_run():
    def run(command, output):
        return script(f"text((await tools.exec_command({{cmd: '{command}'}})).output)", output, command[4:-3])

    files = [item for n in range(20) for item in run(f"cat m{n}.py", source(f"m{n}"))]
    text = json.dumps(ctxcli.trim({"input": [TASK, *run("cat AGENTS.md", KEPT), *files]}, max_tokens=4000))
    assert KEPT in text and re.search(r'tool exec\(\\"cat m\d+\.py\\"\) ref:', text)


@pytest.mark.parametrize("strategy", [*PRESETS, "clip", [{"name": "mask", "clear_inputs": True}]], ids=str)
def test_a_call_stays_as_it_was_made_or_goes(strategy):
    writes = [m for n in range(8) for m in step("Write", "Written.", file_path=f"m{n}.py", content=source(n, 60))]
    trimmed = ctxcli.trim([TASK, *writes], strategy=strategy, max_tokens=3000)
    calls = [message for message in trimmed if message.get("tool_calls")]
    assert 0 < len(calls) < 8 and all(call in writes for call in calls)


@pytest.mark.parametrize("strategy", ["auto", "clip", "roles", "tokens"])
def test_a_command_in_a_reply_stays_as_it_was_made_or_goes(strategy):
    commands = [assistant(f"```bash\ncat > m{n}.py <<EOF\n{source(n, 90)}\nEOF\n```") for n in range(6)]
    log = [TASK, *(m for command in commands for m in (command, user("<returncode>0</returncode>")))]
    replies = [m for m in ctxcli.trim(log, strategy=strategy, max_tokens=4000) if "```" in m["content"]]
    assert replies and all(reply in commands for reply in replies)


def test_code_is_not_shown_as_it_was_without_the_edit_that_changed_it():
    old = "total_ledger_7 = ledger.post(invoice, 7)"
    edit = step("Edit", "Edited.", file_path="/app/ledger.py", old_string=old, new_string=source("new", 60))
    touch = step("Edit", "Edited.", file_path="/app/ledger.py", old_string="a", new_string="b")
    log = [TASK, *read("ledger"), *edit, *reads(8), *touch]
    texts = [sent(ctxcli.trim(log, max_tokens=budget)) for budget in range(1500, 9000, 500)]
    assert any(f"7\t    {old}" in text for text in texts)
    assert all("total_new_0" in text for text in texts if f"7\t    {old}" in text)


def test_a_dropped_step_has_a_reference_that_survives_another_trim(ctx):
    body = source("first", 900)
    log = [TASK, *step("Write", "Written.", file_path="/app/a.py", content=body), *read("ledger"), *reads(60)]
    trimmed = ctxcli.trim(log, max_tokens=12_000)
    for text in (sent(trimmed), sent(ctxcli.trim(trimmed, max_tokens=10_000))):
        written = re.search(r'tool Write\("/app/a.py"\) ref:(\w{8})', text)[1]
        assert json.loads(ctxcli.show(written, log))["content"] == body
    dropped = re.findall(r'tool Read\("/app/(\w+).py"\) ref:(\w{8})', sent(ctxcli.trim(log, max_tokens=3000)))
    assert dropped and all(ctxcli.show(ref, log) == source(name) for name, ref in dropped)
    assert ctx("show", f"REF:{written.upper()}]", stdin=log).out == ctxcli.show(written, log)
    assert [ctx("show", typed, stdin=log).status for typed in ("00000000", "xyz")] == [1, 2]


def function(name, **more):
    return {"type": "function", "function": {"name": name, "parameters": {}}, **more}


@pytest.mark.parametrize(
    ("tools", "opening", "says_how"),
    [
        ([function("ctx_show")], [], True),
        ([function("mcp__ctx__ctx_show", defer_loading=True)], [], True),
        ([], [system("These deferred tools can be loaded:\nWebFetch\nmcp__ctx__ctx_show\n")], True),
        ([function("ctx_show_all")], [], False),
        ([], [user("Is there a tool called\nctx_show")], False),
    ],
)
def test_markers_and_the_note_name_the_tool_only_where_it_is_offered(tools, opening, says_how):
    log = [*opening, TASK, *reads(30)]
    trimmed = ctxcli.trim({"messages": log, "tools": tools}, max_tokens=6000)["messages"]
    marks = re.findall(r"\[ctx (?:cut|masked).*?\]|\[ctx summary\].*", sent(trimmed))
    assert len(marks) > 1 and {"ctx_show" in mark for mark in marks} == {says_how}
    again = sent(ctxcli.trim({"messages": trimmed, "tools": tools}, max_tokens=4000)["messages"])
    assert again.count("[ctx summary]") == 1


def test_a_tool_that_an_input_item_offers_changes_nothing_before_the_next_cut():
    offer = {"type": "additional_tools", "role": "developer"}
    offer["tools"] = [{"type": "namespace", "name": "mcp__ctx", "tools": [{"type": "function", "name": "ctx_show"}]}]
    steps = [script(f'await tools.exec_command({{"cmd":"cat {n}.py"}})', source(n, 30), f"c{n}") for n in range(60)]
    items = [TASK, *(item for pair in steps for item in pair)]

    def trimmed(items):
        return ctxcli.trim({"input": items}, max_tokens=9000, stable=True)["input"]

    before = trimmed(items[:41])
    assert "[ctx " in json.dumps(before) and trimmed([*items[:41], offer]) == [*before, offer]
    assert "with ctx_show" in json.dumps(trimmed([*items[:41], offer, *items[41:]]))


def test_a_support_bots_calls_have_references_where_it_can_fetch():
    orders = [m for n in range(40) for m in step("get_order", json.dumps({"id": f"A{n}77", "memo": "a b " * 99}), id=n)]
    request = {"messages": [TASK, *orders], "tools": [ctxcli.show_tool()]}
    number, ref = re.search(
        r"get_order\(id=(\d+)\) (ref:\w{8})", sent(ctxcli.trim(request, max_tokens=900)["messages"])
    ).groups()
    assert json.loads(ctxcli.show(ref, request))["id"] == f"A{number}77"


def test_ctx_toml_names_a_subagent():
    log = [TASK, *step("Scout", f"{source('found', 20)}\n{KEPT}", topic="rounding"), *reads(40)]
    Path("ctx.toml").write_text('[tools]\nagent = ["scout"]')
    assert log[2] in ctxcli.trim(log, max_tokens=3000)
