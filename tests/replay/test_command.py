import csv
import io
import json
import os
import re
import shlex
import threading
from pathlib import Path
from unittest.mock import patch

import pytest
from rich.cells import cell_len

import ctxcli
from benchmarks.replay import made_up_chat, times_tokenized
from ctxcli.engine.session import Session
from ctxcli.engine.strategies import PRESETS
from ctxcli.replaying import conversation
from ctxcli.report import terminal
from tests.builders import SAMPLES, assistant, jsonl, system, user
from tests.replay.logs import row_of, small_talk, support_chat, support_chats

WINDOW = ("--strategy", "window", "--max-tokens", 500, "--no-stable")


def test_default_compares_every_preset_both_ways_at_a_budget_that_the_log_exceeds(ctx):
    document = ctx("replay", "--json", stdin=support_chat()).json
    none, *rows = document["strategies"]
    (budget,) = document["settings"]["max_tokens"]
    assert (none["name"], none["max_tokens"], none["facts_needed"], none["facts_kept"]) == ("none", None, 1, 1)
    assert {(row["name"], row["stable"]) for row in rows} == {(n, s) for n in PRESETS for s in (False, True)}
    assert all(row["peak_tokens"] <= row["max_tokens"] == budget < none["peak_tokens"] for row in rows)
    assert (row_of(document, "window")["facts_kept"], row_of(document, "summary")["facts_kept"]) == (0, 1)
    assert f"Budget: {budget:,} tokens, chosen" in ctx("replay", "-s", "window", stdin=support_chat()).out
    assert ctxcli.replay(support_chat()) == document


def test_the_chosen_budget_has_room_for_what_must_stay(ctx):
    messages = [system("rule " * 1500), user("keep " * 700, pinned=True), *small_talk(12)]
    none, row = ctx("replay", "-s", "tokens", "--stable", "--json", stdin=messages).json["strategies"]
    assert row["overflows"] == 0
    assert row["input_tokens"] < none["input_tokens"]


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5"])
@pytest.mark.parametrize("name", ["agent-tools.jsonl", "multi-day.jsonl"])
def test_no_trimming_is_what_count_says_and_so_is_a_row_that_never_trims(ctx, name, model):
    flags = (SAMPLES / name, "--model", model, "--cache", "on", "--json")
    counted = ctx("count", *flags, "--recount").json
    rows = ctx("replay", *flags, "-s", "auto", "--max-tokens", 99_000).json["strategies"]
    for row in rows:
        assert [row[key] for key in ("input_tokens", "cached_tokens", "output_tokens")] == [
            counted[key] for key in ("input_tokens", "cached_tokens", "output_tokens")
        ]
        assert row["cost_usd"] == pytest.approx(counted["cost_usd"])
    uncached = ctx("count", *flags, "--recount", "--cache", "off").json["cost_usd"]
    assert rows[0]["uncached_cost_usd"] == pytest.approx(uncached)


def test_it_says_when_fewer_tokens_cost_more(ctx):
    flags = ("-s", "tokens", "--max-tokens", 3000, "--model", "gpt-5")
    document = ctx("replay", *flags, "--json", stdin=support_chat(turns=90)).json
    none, sliding, stable = document["strategies"]
    assert sliding["input_tokens"] < none["input_tokens"]
    assert sliding["uncached_cost_usd"] < none["uncached_cost_usd"]
    assert sliding["cost_usd"] > none["cost_usd"]
    assert sliding["cost_usd"] > stable["cost_usd"]
    assert sliding["fewer_tokens_higher_cost"]
    assert "fewer tokens but costs" in ctx("replay", *flags, stdin=support_chat(turns=90)).out


def test_a_turn_that_cannot_fit_counts_untrimmed_as_an_overflow(ctx):
    messages = [system("rule " * 300), *small_talk(3)]
    none, *rows = ctx("replay", "-s", "auto", "--max-tokens", 100, "--json", stdin=messages).json["strategies"]
    assert [(row["overflows"], row["input_tokens"]) for row in rows] == [(3, none["input_tokens"])] * 2
    assert none["overflows"] == 0
    assert row_of(ctx("replay", *WINDOW, "--window", 310, "--json", stdin=messages).json, "none")["overflows"] == 3


@pytest.mark.parametrize("name", ["support-zh.jsonl", "agent-tools.jsonl"])
def test_the_stages_account_for_all_that_was_saved(ctx, name):
    document = ctx("replay", SAMPLES / name, "-s", "auto", "-s", "summary", "-s", "mask", "--json").json
    none, *rows = document["strategies"]
    for row in rows:
        assert sum(stage["tokens_saved"] for stage in row["stages"]) == none["input_tokens"] - row["input_tokens"]
    written = [sum(s["summaries_written"] for s in row_of(document, "summary", way)["stages"]) for way in (True, False)]
    assert 0 < written[0] < written[1]


def test_a_removed_message_is_counted_once(ctx):
    flags = ("-s", "window", "--max-messages", 3, "--max-tokens", 9000, "--no-stable", "--json")
    (stage,) = ctx("replay", *flags, stdin=small_talk(6)).json["strategies"][1]["stages"]
    assert (stage["name"], stage["messages_removed"]) == ("window", 8)


@pytest.mark.parametrize("mode", ["--stable", "--no-stable"])
def test_lost_names_the_turn_question_fact_source_and_stage(ctx, mode):
    flags = ("-s", "tokens", "--max-tokens", 500, mode, "--lost")
    (miss,) = ctx("replay", *flags, "--json", stdin=jsonl(support_chat())).json["strategies"][1]["lost"]
    assert miss == {
        "conversation": "stdin",
        "turn": 32,
        "question": "which order was that?",
        "fact": "XG20240987",
        "source_role": "user",
        "source_message": 2,
        "source_line": 2,
        "stage": "tokens",
        "expected": False,
        "reason": "the tokens stage dropped its message",
        "source_text": "my order number is XG20240987.",
    }
    shown = ctx("replay", *flags, stdin=support_chat()).out
    assert "Turn 32: which order was that?\n  XG20240987: the tokens stage dropped its message\n    message 2" in shown
    (line,) = csv.DictReader(io.StringIO(ctx("replay", *flags, "--csv", stdin=support_chat()).out))
    assert (line["fact"], line["turn"]) == ("XG20240987", "32")


def test_turn_shows_what_trim_sends_and_what_it_dropped(ctx):
    messages, flags = support_chat(), ("-s", "summary", "--max-tokens", 500, "--stable")
    turn = ctx("replay", *flags, "--turn", 32, "--json", stdin=messages).json["strategies"][1]["turn"]
    assert turn["request"] == ctx("trim", *flags, stdin=messages[:-1]).json
    numbers = [line["message"] for line in turn["sent"] + turn["dropped"] if line["fate"] != "added"]
    assert sorted(numbers) == list(range(1, len(messages)))
    assert all(line["stage"] and line["reason"] for line in turn["dropped"])
    shown = ctx("replay", *flags, "--turn", 32, stdin=messages).out
    assert "[ctx summary]" in shown
    assert "needed XG20240987: kept" in shown


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('{"conversation": "chat-1", "turn": 18, "text": "Order  Number"}\n', "utf-8"),
        ('\r\n{"Conversation": "chat-1", "Turn": "18", "Text": "order number"}\r\n\r\n', "utf-8-sig"),
        ('[{"conversation": "chat-1", "turn": 18, "text": "order number"}]', "utf-16"),
        ("Conversation, Turn, Text\r\nchat-1, 18, order number\r\n,,\r\n", "utf-8-sig"),
        ('conversation;turn;text;why\nchat-1;18,0;order number;"a, b; c"\n', "utf-8"),
        ("text\tturn\tconversation\r\norder number\t18.0\tchat-1\r\n", "utf-16"),
        ("sep=;\nOur checks;;\n\nconversation;turn;text\nchat-1;18;order number\n", "utf-8"),
        (",conversation,turn,text,\n0,chat-1,18,order number,\n", "utf-8"),
        ('{"conversation": "chat-1", "turn": 18.0, "text": "order number", "tags": ["a"]}', "utf-8"),
    ],
)
def test_expectations_count_as_facts(ctx, text, encoding):
    Path("wanted").write_bytes(text.encode(encoding))
    done = ctx("replay", *WINDOW, "--expect", "wanted", "--lost", "--json", stdin=jsonl(support_chats(2)))
    none, window = done.json["strategies"]
    assert [(r["expectations"], r["expectations_met"], r["facts_needed"]) for r in (none, window)] == [
        (1, 1, 3),
        (1, 0, 3),
    ]
    assert [(miss["conversation"], miss["turn"]) for miss in window["lost"] if miss["expected"]] == [("chat-1", 18)]


@pytest.mark.parametrize(
    ("flags", "status"),
    [(["-s", "window"], 1), (["-s", "window", "-s", "summary"], 0), (["-s", "summary", "--max-tokens", 10], 1)],
)
@pytest.mark.parametrize("command", ["replay", "tune"])
def test_the_answer_is_no_unless_some_strategy_meets_every_expectation(ctx, command, flags, status):
    Path("wanted").write_text('{"text": "XG20240987"}')
    budget = [] if "--max-tokens" in flags else ["--max-tokens", 500]
    goal = ["--min-retention", 0] * (command == "tune")
    assert ctx(command, *flags, *budget, *goal, "--expect", "wanted", stdin=support_chat()).status == status


@pytest.mark.parametrize("mode", ["--stable", "--no-stable"])
def test_a_lost_fact_blames_the_stage_that_last_changed_its_message(ctx, mode):
    flags = (SAMPLES / "support-zh.jsonl", "--max-tokens", 600, mode, "-s", "all", "--turn", 49, "--json")
    turns = [row["turn"] for row in ctx("replay", *flags).json["strategies"][1:]]
    assert {"清泉 R6", "北门"} <= {lost["fact"] for turn in turns for lost in turn["lost"]}
    for turn in turns:
        messages = {message["message"]: message for message in turn["sent"] + turn["dropped"]}
        for lost in turn["lost"]:
            source = messages[lost["source_message"]]
            assert lost["reason"].startswith(f"the {source['stage']} stage {source['fate']} its message")


def test_an_expectation_that_the_log_never_held_is_lost_by_every_row(ctx):
    Path("wanted").write_text('{"text": "退款"}', "utf-8")
    none = ctx("replay", *WINDOW, "--expect", "wanted", "--lost", "--json", stdin=support_chat()).json["strategies"][0]
    assert [(miss["turn"], miss["stage"]) for miss in none["lost"]] == [(32, "not in the log")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no expectations"),
        ('{"turn": 3}', "wanted:1: the expectation has no text"),
        ('{"text": "a"}\n{"text": ', "wanted:2: "),
        ('{"txt": "a"}', "Did you mean 'text'?"),
        ('{"text": "a", "turn": 0}', "turn must be a number from 1 up"),
        ('{"text": "a", "turn": 5.5}', "turn must be a number from 1 up"),
        ("text,trun\na,3", "Did you mean 'turn'?"),
        ("turn,text\n3,nuts, and eggs", "wanted:2: it has more cells than headings"),
        ("turn,phrase\n3,a", "no column headed text"),
        ('{"text": ["a"]}', "must be text or a whole number"),
        ('{"text": "a", "turn": 99}', "no conversation with a turn 99"),
        ('{"text": "a", "conversation": "other"}', "no conversation 'other'"),
    ],
)
def test_bad_expectations(ctx, text, cause):
    Path("wanted").write_text(text)
    done = ctx("replay", *WINDOW, "--expect", "wanted", stdin=support_chat())
    assert done.status == 2
    assert cause in done.err


def test_the_recommended_command_runs_and_does_what_was_replayed(ctx):
    Path("my chat.jsonl").write_text(jsonl(support_chat()[:-1] + small_talk(1)[1:]))
    Path("ctx.toml").write_text("stable = true\n")
    flags = ("-s", "summary", "--max-tokens", 500, "--no-stable", "--pin", "tier=gold plus", "--keep-turns", 2)
    (command,) = [line for line in ctx("replay", "my chat.jsonl", *flags).out.splitlines() if "  ctx trim" in line]
    program, *words = shlex.split(command)
    done = ctx(*words)
    assert (program, done.status) == ("ctx", 0)
    assert done.json == ctx("trim", "my chat.jsonl", *flags).json


def test_the_answer_comes_first_and_its_command_names_every_file(ctx):
    names = [f"{n}.jsonl" for n in range(5)]
    for name in names:
        Path(name).write_text(jsonl(support_chat(turns=12)))
    shown = ctx("replay", *names, "--stable", "--cache", "off").out.splitlines()
    assert re.match(r"Use \w+ \(stable, [\d,]+ tokens\): it saves \$[\d.]+ \(\d+%\) of the \$", shown[0])
    assert any(line.startswith(f"  ctx trim {' '.join(names)} --strategy") for line in shown[:6])
    assert len(shown) < 34


def test_an_unknown_model_has_no_cost_but_still_gets_a_recommendation(ctx):
    flags = ("-s", "summary", "--model", "my-own")
    done = ctx("replay", *flags, "--json", stdin=support_chat())
    assert {row["cost_usd"] for row in done.json["strategies"]} == {None}
    assert "unknown model" in done.err
    assert "--model my-own" in ctx("replay", *flags, stdin=support_chat()).out


@pytest.mark.parametrize("width", [80, 120])
def test_the_full_report_fits_the_terminal(ctx, monkeypatch, width):
    monkeypatch.setattr(terminal, "_WIDTH_IN_A_PIPE", width)
    shown = ctx("replay", "--details", stdin=(SAMPLES / "support-en.jsonl").read_bytes()).out
    assert max(map(cell_len, shown.splitlines())) <= width
    assert not re.search(r"[\d%]…", shown)
    assert all(
        word in " ".join(shown.split()) for word in (*PRESETS, "tokens saved", "limit", "not whether it would have")
    )


def test_csv_has_the_rows_of_the_json(ctx):
    flags = ("-s", "window", "-s", "none", "--max-tokens", 400, "--max-tokens", 800)
    rows = ctx("replay", *flags, "--json", stdin=support_chat()).json["strategies"]
    lines = list(csv.DictReader(io.StringIO(ctx("replay", *flags, "--csv", stdin=support_chat()).out)))
    assert len(rows) == 5
    assert [(r["name"], r["stable"], r["cost_usd"]) for r in rows] == [
        (line["name"], json.loads(line["stable"]), float(line["cost_usd"])) for line in lines
    ]


def test_a_file_a_pipe_and_workers_give_the_same_rows_and_warn_once(ctx):
    text = jsonl(support_chats(4)) + "not json\n" + jsonl([{"messages": [user("hello")]}])
    Path("logs.jsonl").write_text(text)
    flags = ("-s", "summary", "--skip-bad", "--json")
    runs = [ctx("replay", "logs.jsonl", *flags), ctx("replay", *flags, stdin=text)]
    runs.append(ctx("replay", "logs.jsonl", *flags, "--jobs", 2))
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe")
        threading.Thread(target=Path("pipe").write_text, args=(text,), daemon=True).start()
        runs.append(ctx("replay", "pipe", *flags))
    for done in runs:
        assert done.json["strategies"] == runs[0].json["strategies"]
        assert (done.err.count("malformed"), done.err.count("left out 1 conversation")) == (1, 1)


def test_text_from_a_log_cannot_drive_the_terminal(ctx):
    messages = [user("[bold]\x1b[2J XG20240987"), *support_chat()[2:-2], user("\x1b]0;x\x07"), assistant("XG20240987")]
    shown = ctx("replay", *WINDOW, "--lost", "--turn", 32, stdin=messages).out
    assert "\x1b" not in shown
    assert "[bold]\\x1b[2J" in shown


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--json", "--csv"], "cannot be used together"),
        (["-s", "sumary"], "Did you mean 'summary'?"),
        (["--turn", 3], "Choose one with --id"),
        (["--turn", 99, "--id", "chat-0"], "there is no turn 99"),
        (["--sample", 3], "--answer-with"),
        (["--html", "logs.jsonl"], "would overwrite it"),
        (["--save", "missing/base.json"], "folder does not exist"),
    ],
)
def test_bad_usage(ctx, flags, cause):
    Path("logs.jsonl").write_text(jsonl(support_chats(2)))
    done = ctx("replay", "logs.jsonl", *WINDOW, *flags)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_a_log_with_no_reply_is_an_error(ctx):
    done = ctx("replay", stdin=[user("hello")])
    assert done.status == 2
    assert "no turn to replay" in done.err


def test_text_is_tokenized_once_for_all_strategies():
    assert times_tokenized(turns=40) == 1


def test_the_engine_makes_only_the_requests_at_each_end_of_a_stable_run(monkeypatch):
    def replayed():
        return ctxcli.replay(made_up_chat(200), strategy=["tokens", "roles"], max_tokens=3000, stable=True, lost=True)

    with patch.object(Session, "trim", autospec=True, side_effect=Session.trim) as trim:
        quick = replayed()
    assert trim.call_count < 2 * 200 / 5
    monkeypatch.setattr(conversation, "_LONGEST_RUN", 0)
    assert quick == replayed()


def test_all_widens_what_the_config_narrows(ctx):
    Path("ctx.toml").write_text('strategy = "ours"\nstable = true\n[strategies.ours]\nstages = ["mask"]\n')
    narrow, wide = (ctx("replay", *flags, "--json", stdin=small_talk(3)) for flags in ([], ["-s", "all"]))
    assert (narrow.json["settings"]["strategies"], wide.json["settings"]["strategies"]) == (
        ["ours"],
        [*PRESETS, "ours"],
    )
    assert "--strategy all" in narrow.err
