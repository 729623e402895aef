"""What the tables of `ctx count` and `ctx models` say."""

import tomllib

import pytest

from tests.builders import SAMPLES, assistant, calling, jsonl, result, user

USAGE = {"prompt_tokens": 2000, "completion_tokens": 900, "prompt_tokens_details": {"cached_tokens": 1000}}
RECORDED = [user("word " * 1990), assistant("word " * 900, usage=USAGE, model="gpt-4o")]
WAITING = jsonl([{"model": "gpt-4o", "messages": [user(" word" * 993)]}] * 2)  # 1,000 tokens each


def row(finished, start):
    return next(line.split() for line in finished.out.splitlines() if line.startswith(start))


def test_unanswered_requests_show_the_price_of_sending_them(ctx):
    assert "2 unanswered requests, 2,000 tokens; input cost $0.005" in ctx("count", stdin=WAITING).out
    compared = ctx("count", "-m", "gpt-4o", "-m", "gpt-4o-mini", stdin=WAITING)
    assert [float(row(compared, name)[-1][1:]) for name in ("gpt-4o ", "gpt-4o-mini")] == [0.005, 0.0003]
    assert ctx("count", "--total", stdin=WAITING).json["cost_usd"] == 0


def test_a_comparison_of_recorded_usage(ctx):
    compared = ctx("count", "-m", "claude-opus-4-7", "-m", "gpt-4", stdin=RECORDED)
    assert row(compared, "claude")[1:5] == ["2,000", "50%", "900", "2,000"]
    assert row(compared, "gpt-4")[1:5] == ["2,000", "-", "900", "2,000"]


def billed(sent, **more):
    return assistant("Fine.", usage={"prompt_tokens": sent, "completion_tokens": 2}, **more)


def test_a_large_result_is_listed_at_the_turn_that_it_makes_jump(ctx):
    small = [user("Hi"), assistant("Hello")] * 3
    large = [user("Look"), calling("a", "b"), result("a", "word " * 900), result("b", "word " * 800), assistant("Ok")]
    finished = ctx("count", stdin=[*small, *large])
    assert row(finished, "Largest")[2:7] == ["at", "turn", "5:", "lookup", "result:"]
    assert row(finished, "Jumps")[2:8] == ["at", "turn", "5:", "2", "lookup", "results,"]


def test_steady_growth_is_no_jump_and_an_unlogged_one_blames_no_message(ctx):
    assert "Jumps" not in ctx("count", stdin=[user("word " * 900), assistant("Ok")] * 5).out
    unlogged = [message for sent in (20, 40, 60, 5000) for message in (user("Hi"), billed(sent))]
    assert "+4,940 at turn 4: mostly text that is in no logged message" in ctx("count", stdin=unlogged).out


def test_a_cache_miss_is_named(ctx):
    said = [(user("word " * 3000, timestamp=1.8e9 + at), assistant("Ok")) for at in (0, 10, 5000, 5010)]
    assert (
        row(ctx("count", stdin=[message for pair in said for message in pair]), "Cache")[1:5]
        == "missed at turn 3;".split()
    )


def test_a_report_by_day_names_its_zone_and_what_the_costliest_day_went_on(ctx):
    spent = [("One", 1, "gpt-4o", 3), ("Two", 2, "gpt-4o", 2), ("Three", 2, "o3", 2), ("Four", 2, "o3", 1)]
    log = jsonl(
        {"id": f"id-{title}", "messages": [user(title), billed(size * 10**5, model=on, timestamp=f"2026-12-0{day}")]}
        for title, day, on, size in spent
    )
    shown = ctx("count", "--by", "day", "--timezone", "Asia/Shanghai", stdin=log).out
    assert "in Asia/Shanghai" in shown and "2026-12-02 *" in shown and "2026-12-01 *" not in shown
    assert "main conversation: Two · 2026-12-02, $0.50" in shown and "main model: o3, $0.60" in shown
    for flags in ([], ["--by", "conversation"]):
        lines = ctx("count", *flags, stdin=log).out.splitlines()
        assert lines[lines.index("2026-12-01 · id-One") - 1].startswith("One ")


def test_groups_on_several_models_have_no_total(ctx):
    assert "Total" not in ctx("count", "--by", "day", "-m", "gpt-4o", "-m", "o3", stdin=RECORDED).out


def test_cache_off_points_to_recount(ctx):
    assert "--recount" in ctx("count", "--cache", "off", stdin=RECORDED).err
    assert ctx("count", "--cache", "off", "--recount", stdin=RECORDED).err == ""


@pytest.mark.parametrize("arguments", [["count"], ["count", "-m", "gpt-4o", "-m", "gpt-4"], ["models", "gpt-4o"]])
def test_piped_lines_are_not_padded(ctx, arguments):
    printed = ctx(*arguments, stdin=RECORDED * 4).out
    assert printed and " \n" not in printed


@pytest.mark.parametrize("family", ["qwen", "glm"])
def test_a_family_is_listed_under_names_that_resolve(ctx, family):
    listed = ctx("models", family, "--json").lines
    assert len(listed) > 3 and all(model["name"].startswith((family, "qwq")) for model in listed)
    assert ctx("models", listed[0]["name"], "--json").json == listed[0]


def test_the_lines_that_define_an_unknown_model_can_be_pasted(ctx):
    lines = ctx("models", "zzz").err.partition("ctx.toml:")[2]
    assert tomllib.loads(lines)["models"]["zzz"] == {"window": 32768, "input_price": 0.2, "output_price": 0.6}


def test_audit_and_count_place_a_large_result_at_the_same_turn(ctx):
    log = SAMPLES / "coding-agent.jsonl"
    assert "at turn 6: Bash result" in ctx("count", log).out and "Turn 6: Bash(" in ctx("audit", log).out


@pytest.mark.parametrize("conversations", [1, 2])
def test_an_overflow_is_not_claimed_of_a_model_that_was_only_assumed(ctx, conversations):
    reply = assistant("Hello", usage={"prompt_tokens": 150_000, "completion_tokens": 1})
    log = jsonl([{"messages": [user("Hi"), reply]}] * conversations)
    assumed = " ".join(ctx("count", stdin=log).out.split())
    assert "overflowed" not in assumed and "the assumed one is too small" in assumed
    assert "overflowed" in ctx("count", "--window", 99_000, stdin=log).out
