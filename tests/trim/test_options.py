"""Options that are mistaken, or have nothing to act on."""

import re
from pathlib import Path

import pytest

import ctxcli
from ctxcli.memory import open_store
from tests.builders import user
from tests.replay.logs import support_chat

HELLO = [user("Hello.")]


@pytest.mark.parametrize(
    ("strategy", "warns"), [("window", True), ("mask", True), ("auto", False), ("facts", False), ("importance", False)]
)
def test_an_anchor_that_nothing_keeps_is_a_warning(ctx, caplog, strategy, warns):
    assert ("--anchor is not used" in ctx("trim", "-s", strategy, "--anchor", "K\\d+", stdin=HELLO).err) == warns
    ctxcli.trim(HELLO, strategy=strategy, anchor="K\\d+")
    assert ("anchor is not used" in caplog.text) == warns


def test_commas_chain_stages_too(ctx):
    commas, pluses = (
        ctx("trim", "-s", name, "--explain", stdin=support_chat()) for name in ("mask, summary", "mask+summary")
    )
    assert commas == pluses and commas.status == 0


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('strategy = "x"\n[strategies.x]\nstages = ["mask+summary"]', 'stages = ["mask", "summary"]'),
        ('anchor = ["ok", "("]', "ctx.toml: anchor '(' is not a regular expression"),
        ('pin = "gold"', "ctx.toml: pin 'gold' is not KEY=VALUE"),
    ],
)
def test_a_mistake_in_the_file_is_reported_in_its_terms(ctx, settings, said):
    Path("ctx.toml").write_text(settings)
    done = ctx("trim", stdin=HELLO)
    assert done.status == 2 and said in done.err


@pytest.mark.parametrize("value", [b"x", [[]]])
@pytest.mark.parametrize(
    "name", ["query", "model", "instruction", "strategy", "anchor", "pin", "docs", "now", "window", "config", "memory"]
)
def test_a_keyword_of_the_wrong_type_is_refused_by_name(name, value):
    with pytest.raises(ctxcli.CtxError, match=f"^{name} must be"):
        ctxcli.trim(HELLO, **{name: value})


def test_python_takes_memorys_lifetimes_from_the_file():
    Path("ctx.toml").write_text("fact_days = 1")
    ctxcli.trim([user("My phone is 202-555-0147.")], memory="m.db", user="ann")
    (fact,) = open_store("m.db").read("ann").conversations[0].facts
    assert fact.expires - fact.quote.at == pytest.approx(86_400)


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"max_tokens": 1}, "Raise max_tokens to"),
        ({"summary_prompt": "prompt.txt"}, "summary_prompt needs a model to read it. Pass summarizer=MODEL."),
        ({"anchor": "( --max-tokens"}, "anchor '( --max-tokens' is not a regular expression"),
        ({"input_price": float("nan")}, "input_price must be a number of 0 or more"),
        ({"window": True}, "window must be a whole number of 1 or more, not True"),
    ],
)
def test_a_python_error_names_the_keyword(keywords, said):
    with pytest.raises(ctxcli.CtxError) as raised:
        ctxcli.trim(HELLO, **keywords)
    assert said in str(raised.value)


def test_a_python_warning_names_the_keyword(caplog):
    ctxcli.trim(HELLO, strategy="window", anchor="order")
    ctxcli.count(HELLO, model="house-model")
    assert "so anchor is not used" in caplog.text and "input_price" in caplog.text and "--" not in caplog.text


def test_the_help_opens_with_the_few_options_that_most_people_need(ctx):
    main = ctx("trim", "--help").out.partition("Main options:")[2].partition("\n\n")[0]
    shown = set(re.findall(r"^  (?:-\w, )?--([\w-]+)", main, re.M))
    assert shown == {"max-tokens", "model", "strategy", "stable", "explain", "out"}
