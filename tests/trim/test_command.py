import json
import subprocess
import sys
from pathlib import Path

import pytest

import ctxcli
from tests.builders import SAMPLES, assistant, jsonl, system, user
from tests.trim.chats import agent_run, chat, summaries

TOO_LARGE = {"messages": [system("A very long policy. " * 200), user("Hello.")]}


def test_the_default_budget_follows_the_window(ctx):
    def budget(*flags, **fields):
        told = ctx("trim", "--explain", *flags, stdin={"messages": [user("Hi.")], **fields}).err
        return told.split("budget of ")[1].split(" ")[0]

    assert budget() == "125,744"
    assert budget(max_tokens=4000) == "123,744"
    assert budget("--window", 4000) == "2,744"
    assert budget("--window", 4000, "--reserve-output", 3000, "--margin", 0) == "1,000"
    assert budget("--model", "gpt-5") == "271,744"
    assert budget("--model", "claude-haiku-4-5") == "178,200"


def test_an_unknown_model_needs_a_budget(ctx):
    done = ctx("trim", "--model", "gpt-4oo-minni", stdin=[user("Hi.")])
    assert done.status == 2 and "gpt-4o-mini" in done.err and "--window" in done.err
    assert ctx("trim", "--model", "gpt-4oo-minni", "--max-tokens", 99, stdin=[user("Hi.")]).json == [user("Hi.")]


def test_shapes_and_log_fields(ctx):
    record = {"ticket": 7, "model": "gpt-4o", "messages": [user("Hi.", timestamp=5, mood="calm")]}
    clean = user("Hi.", mood="calm")
    assert ctx("trim", stdin=record).json == {**record, "messages": [clean]}
    assert ctx("trim", "--keep-metadata", stdin=record).json == record
    assert ctx("trim", "--output", "array", stdin=record).json == [clean]
    assert ctx("trim", "--output", "jsonl", stdin=record).lines == [clean]
    assert ctx("trim", "--output", "request", stdin=[user("Hi.")]).json == {
        "model": "gpt-4o",
        "messages": [user("Hi.")],
    }


def test_one_of_many_that_cannot_fit_prints_null(ctx):
    fits = {"messages": [user("Hi.")]}
    done = ctx("trim", "--max-tokens", 50, stdin=jsonl([fits, TOO_LARGE, fits]))
    assert (done.status, done.lines) == (1, [fits, None, fits])
    assert "stdin:2: what must stay" in done.err


def test_trimming_a_file_in_place_never_loses_a_conversation(ctx):
    log = Path("log.jsonl")
    for content in (jsonl([TOO_LARGE]), jsonl([{"messages": [user("Hi.")]}, TOO_LARGE])):
        log.write_text(content)
        assert ctx("trim", log, "--max-tokens", 50, "-o", log).status == 1
        assert log.read_text() == content and list(Path().glob(".*.tmp")) == []
    log.write_text(jsonl(chat()))
    log.chmod(0o600)
    assert ctx("trim", log, "--max-tokens", 300, "-o", log).out == ""
    assert summaries([*map(json.loads, log.read_text().splitlines())]) and log.stat().st_mode & 0o777 == 0o600


def test_explain_names_each_stage_with_messages_tokens_and_reason(ctx):
    told = ctx("trim", "-s", "mask", "--explain", stdin=jsonl(agent_run(5))).err
    assert "mask        shortened 2 messages, -" in told and "tokens: an old tool result" in told
    assert "line 4    tool" in told and "gpt-4o (the default model)" in told


def test_a_nearly_full_window_warns_and_can_clamp_the_output(ctx):
    record = {"max_tokens": 500, "messages": [user("word " * 940)]}
    flags = ("trim", "--window", 1000, "--max-tokens", 990)
    assert "95% of the 1,000-token window, so 52 tokens of output still fit" in ctx(*flags, stdin=record).err
    assert ctx(*flags, "--clamp-output", stdin=record).json["max_tokens"] == 52


def test_a_large_system_prompt_and_a_final_reply_warn(ctx):
    told = ctx("trim", "--max-tokens", 1200, stdin=[*TOO_LARGE["messages"], assistant("Hi.")]).err
    assert "the system prompt takes 1,005 of the 1,200" in told and "ends on an assistant message" in told


def test_flags_beat_variables_which_beat_the_file(ctx, monkeypatch):
    def kept(*flags):
        return len(ctx("trim", *flags, stdin=chat()).json)

    Path("ctx.toml").write_bytes(b'\xef\xbb\xbfstrategy = "window"\r\nmax-messages = 3\r\n')
    Path("deeper").mkdir()
    monkeypatch.chdir("deeper")
    assert kept() == len(ctxcli.trim(chat())) == 4
    monkeypatch.setenv("CTX_MAX_MESSAGES", "5")
    assert (kept(), kept("--max-messages", 7)) == (6, 8)


def test_a_strategy_from_the_file_works_everywhere(ctx):
    Path("ctx.toml").write_text('[strategies.short]\nstages = ["merge", { name = "summary", keep_turns = 1 }]')
    assert len(ctx("trim", "-s", "short", stdin=chat()).json) == 5
    assert ctx("trim", "-s", "mask+short", stdin=chat()).json == ctxcli.trim(chat(), strategy="short")
    assert ctxcli.replay(chat(), strategy="short", max_tokens=400)["strategies"][1]["name"] == "short"
    assert "short" in ctx("strategies").out


@pytest.mark.parametrize(
    ("settings", "flags", "said"),
    [
        ("", ["-s", "mask+sumary"], "Did you mean 'summary'?"),
        ('[strategies.s]\nstages = ["maks"]', ["-s", "s"], "Did you mean 'mask'?"),
        ('[strategies.s]\nstages = [{ name = "mask", kep = 1 }]', ["-s", "s"], "Did you mean 'keep'?"),
        ('[strategies.s]\nstages = [{ name = "mask", keep = "two" }]', ["-s", "s"], "keep must be a whole number"),
        ("max_token = 5", [], "Did you mean 'max_tokens'?"),
        ('max_tokens = "many"', [], "ctx.toml: max_tokens"),
        ('base_url = "http://127.0.0.1:1"', [], "cannot set base_url"),
        ("version = 2", [], "Upgrade ctx"),
        ("model = ", [], "not valid TOML"),
        ("", ["--pin", "order"], "is not KEY=VALUE"),
        ("", ["--anchor", "("], "not a regular expression"),
        ("", ["--now", "soon"], "is not a date"),
        ("", ["--docs", "missing.jsonl"], "missing.jsonl: cannot read it"),
        ("", ["-o", "no/such/folder.json"], "cannot write it"),
    ],
)
def test_a_mistake_gets_its_cause_and_the_way_out(ctx, settings, flags, said):
    Path("ctx.toml").write_text(settings)
    done = ctx("trim", *flags, stdin=[user("Hi.")])
    assert (done.status, done.out) == (2, "") and said in done.err


def test_text_from_a_log_cannot_reach_the_terminal_as_escapes(ctx):
    told = ctx("trim", "--max-messages", 1, "-s", "window", "--explain", stdin=[user("\x1b[2Jboo"), user("Hi.")]).err
    assert "\x1b" not in told and "\\x1b[2Jboo" in told


def test_a_closed_pipe_ends_quietly():
    Path("many.jsonl").write_text(jsonl([{"messages": chat()}] * 300))
    command = [sys.executable, "-m", "ctxcli", "trim", "many.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("locale", [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "cp1252"}])
def test_chinese_prints_as_utf_8_whatever_the_locale(locale):
    command = [sys.executable, "-m", "ctxcli", "trim", SAMPLES / "support-zh.jsonl", "-s", "summary", "--explain"]
    environment = {**locale, "PYTHONPATH": str(SAMPLES.parent)}
    done = subprocess.run([*command, "--pin", "会员=金卡"], capture_output=True, env=environment, check=True)
    assert "会员: 金卡" in done.stdout.decode() and "洗碗机" in done.stderr.decode()


def test_the_python_functions_give_what_the_commands_print(ctx):
    messages = chat()
    before = json.dumps(messages)
    assert ctxcli.trim(messages, max_tokens=400) == ctx("trim", "--max-tokens", 400, stdin=messages).json
    assert ctxcli.count(messages) | {"id": ""} == ctx("count", "--json", stdin=messages).json | {"id": ""}
    replayed = ctx("replay", "-s", "auto", "--max-tokens", 400, "--json", stdin=messages).json
    assert ctxcli.replay(messages, strategy="auto", max_tokens=400)["strategies"] == replayed["strategies"]
    assert ctxcli.replay([messages, messages], strategy="tokens")["conversations"] == 2
    assert json.dumps(messages) == before


def test_the_python_functions_refuse_what_the_commands_refuse():
    with pytest.raises(ctxcli.CtxError, match="Did you mean 'keep_turns'"):
        ctxcli.trim(chat(), keep_turn=2)
    with pytest.raises(ctxcli.CtxError, match="max_tokens must be a whole number"):
        ctxcli.trim(chat(), max_tokens="400")
    with pytest.raises(ctxcli.CtxError) as refusal:
        ctxcli.trim(TOO_LARGE, max_tokens=50)
    assert refusal.value.status == 1
