import json
import tomllib
from pathlib import Path

import pytest

from tests.builders import jsonl
from tests.replay.logs import small_talk, support_chat, support_chats

OURS = '[strategies.ours]\nstages = ["{}"]\n'


@pytest.fixture
def saved(ctx):
    Path("ctx.toml").write_text(OURS.format("summary"))
    Path("chat.jsonl").write_text(jsonl(support_chat()))
    assert ctx("replay", "chat.jsonl", "-s", "ours", "--stable", "--lost", "--save", "base.json").status == 0
    return json.loads(Path("base.json").read_text())


def gate(ctx, *flags):
    done = ctx("replay", "chat.jsonl", "--baseline", "base.json", "--json", *flags)
    return done.status, [row["worse"] for row in done.json["baseline"]["rows"]]


def test_a_saved_result_has_a_version_and_its_settings_and_passes_against_itself(ctx, saved):
    assert (saved["version"], saved["settings"]["strategies"], saved["settings"]["stable"]) == (1, ["ours"], [True])
    assert "XG2024" not in json.dumps(saved)
    assert gate(ctx) == (0, [[], []])
    assert "Passed." in ctx("replay", "chat.jsonl", "--baseline", "base.json").out


def test_lower_retention_fails(ctx, saved):
    Path("ctx.toml").write_text(OURS.format("window"))
    assert gate(ctx) == (1, [[], ["retention"]])
    assert gate(ctx, "--retention-tolerance", 1) == (0, [[], []])
    assert "100.0% → 0.0%" in ctx("replay", "chat.jsonl", "--baseline", "base.json").out


def test_higher_cost_fails_at_the_saved_budget(ctx, saved):
    Path("chat.jsonl").write_text(jsonl([*support_chat(), *small_talk(20)]))
    assert gate(ctx) == (1, [[], ["cost"]])
    assert gate(ctx, "--cost-tolerance", 0.9) == (0, [[], []])
    settings = ctx("replay", "chat.jsonl", "--baseline", "base.json", "--json").json["settings"]
    assert settings["max_tokens"] == saved["settings"]["max_tokens"]


def test_more_of_the_same_logs_is_no_regression(ctx, saved):
    Path("chat.jsonl").write_text(jsonl([{"messages": support_chat()}] * 2))
    assert gate(ctx) == (0, [[], []])


@pytest.mark.parametrize(("flags", "worse"), [(["--max-tokens", 5000], "cost"), (["-s", "window"], "retention")])
def test_a_row_that_replaces_the_saved_one_is_gated(ctx, saved, flags, worse):
    assert gate(ctx, *flags) == (1, [[], [worse]])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda saved: {**saved, "version": 2}, "its version is 2"),
        (lambda saved: [saved], "not a result that ctx replay saved"),
        (lambda saved: {**saved, "strategies": []}, "damaged"),
        (lambda saved: {**saved, "strategies": [{**saved["strategies"][1], "cost_usd": "1"}]}, "damaged"),
    ],
)
def test_a_bad_baseline(ctx, saved, damage, cause):
    Path("base.json").write_text(json.dumps(damage(saved)))
    done = ctx("replay", "chat.jsonl", "--baseline", "base.json")
    assert done.status == 2
    assert cause in done.err


def test_a_baseline_with_expectations_cannot_pass_without_them(ctx, saved):
    Path("wanted").write_text('{"text": "XG20240987"}')
    assert (
        ctx("replay", "chat.jsonl", "-s", "ours", "--stable", "--expect", "wanted", "--save", "base.json").status == 0
    )
    assert gate(ctx, "--expect", "wanted") == (0, [[], []])
    assert gate(ctx) == (1, [["expectations"], ["expectations"]])
    assert "Pass the same --expect" in ctx("replay", "chat.jsonl", "--baseline", "base.json").err


def test_a_worse_run_does_not_replace_its_baseline(ctx, saved):
    assert gate(ctx, "-s", "window", "--save", "base.json")[0] == 1
    assert json.loads(Path("base.json").read_text()) == saved


def test_a_saved_result_holds_no_pinned_text_but_notices_when_it_changes(ctx, saved):
    ctx("replay", "chat.jsonl", "-s", "ours", "--stable", "--pin", "name=Priya", "--save", "base.json")
    assert "Priya" not in Path("base.json").read_text()
    same, other = (
        ctx("replay", "chat.jsonl", "--baseline", "base.json", "--pin", f"name={n}") for n in ("Priya", "Al")
    )
    assert ("was made with" in same.err, "was made with" in other.err) == (False, True)


def test_a_baseline_with_an_older_measure_is_gated_by_replaying_its_own_stages(ctx, saved):
    rows = [row | {"facts_needed": 7, "facts_kept": 7} for row in saved["strategies"]]
    Path("base.json").write_text(json.dumps(saved | {"retention_measure": 2, "strategies": rows}))
    assert "Save it again" in ctx("replay", "chat.jsonl", "--baseline", "base.json").err
    assert gate(ctx) == (0, [[], []])
    Path("ctx.toml").write_text(OURS.format("window"))
    assert gate(ctx) == (1, [[], ["retention"]])


def test_an_older_baseline_imports_nothing(ctx, saved):
    rows = [row | {"facts_needed": 7, "pipeline": [{"Name": "no_such_module:Stage"}]} for row in saved["strategies"]]
    Path("base.json").write_text(json.dumps(saved | {"retention_measure": 2, "strategies": rows}))
    assert gate(ctx) == (0, [[], []])


SEARCH = ("-s", "window", "-s", "summary", "--stable")


def test_tune_prints_a_config_that_loads_and_keeps_its_promise(ctx):
    chats = support_chats(15, turns=7)
    done = ctx("tune", *SEARCH, "--min-retention", 0.95, "--model", "gpt-4o-mini", stdin=jsonl(chats))
    assert (done.status, done.err) == (0, "")
    assert "# Held out, 5 conversations: kept 100.0% of 5 facts" in done.out
    Path("ctx.toml").write_text(done.out, "utf-8")
    document = ctx("replay", "--json", stdin=jsonl(chats)).json
    none, tuned = document["strategies"]
    assert (tuned["name"], tuned["retention"], document["models"]) == ("tuned", 1, ["gpt-4o-mini"])
    assert tuned["cost_usd"] < none["cost_usd"]
    assert "XG20241003" in ctx("trim", stdin=chats[3]["messages"][:-1]).out


def test_the_two_sides_are_apart_and_add_up(ctx):
    text = jsonl(support_chats(6))
    tuning = ctx("tune", *SEARCH, "--max-tokens", 400, "--json", stdin=text).json
    Path("ctx.toml").write_text(tuning["toml"], "utf-8")
    whole = ctx("replay", "--json", stdin=text).json["strategies"][1]
    assert (tuning["searched"]["conversations"], tuning["held_out"]["conversations"]) == (4, 2)
    assert sum(tuning[side]["winner"]["input_tokens"] for side in ("searched", "held_out")) == whole["input_tokens"]
    assert tuning["too_few"]


def test_copies_of_one_conversation_are_too_few(ctx):
    done = ctx("tune", *SEARCH, "--max-tokens", 400, stdin=jsonl([{"messages": support_chat(turns=12)}] * 3))
    assert "too few conversations to tell" in done.err
    assert "Held out" not in done.out
    assert tomllib.loads(done.out)["max_tokens"] == 400


def test_max_cost_is_dollars_per_request(ctx):
    text = jsonl(support_chats(3, turns=12))
    winner = ctx("tune", *SEARCH, "--max-cost", 0.0012, "--json", stdin=text).json["searched"]["winner"]
    assert winner["cost_usd"] / winner["requests"] <= 0.0012
    assert winner["retention"] == 1
    done = ctx("tune", *SEARCH, "--max-cost", 0.000001, stdin=text)
    assert (done.status, done.out) == (1, "")
    assert "The nearest is" in done.err
    assert "needs the price" in ctx("tune", *SEARCH, "--max-cost", 1, "--model", "my-own", stdin=text).err


def test_a_budget_that_requests_overflow_is_never_recommended(ctx):
    flags = ("-s", "auto", "--max-tokens", 10)
    shown = ctx("replay", *flags, "--html", "page.html", stdin=support_chat()).out
    assert "the budget is too small" in shown and "ctx trim" not in shown
    assert ctx("replay", *flags, "--json", stdin=support_chat()).json["recommended"] is None
    wider = ctx("replay", *flags, "--max-tokens", 900, "--json", stdin=support_chat()).json
    assert wider["recommended"]["max_tokens"] == 900
    tuned = ctx("tune", *flags, stdin=support_chat())
    assert (tuned.status, tuned.out) == (1, "") and "the budget is too small" in tuned.err


def test_a_small_cost_goal_is_written_as_money(ctx):
    assert "at most $0.00001 a request" in ctx("tune", "-s", "window", "--max-cost", 1e-5, stdin=support_chat()).err
