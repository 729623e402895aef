"""What the tables of `ctx count` and `ctx models` say."""

import tomllib

import pytest

from tests.builders import assistant, jsonl, user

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
