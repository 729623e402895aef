"""What was replayed is what ships."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxcli
from ctxcli import formats
from ctxcli.core.config import Config
from ctxcli.engine.strategies import PRESETS
from ctxcli.replaying.conversation import ReplayLog
from ctxcli.replaying.plan import Plan
from ctxcli.settings import ShapingSettings, StrategySettings
from ctxcli.trim_setup import trim_options
from tests.builders import SAMPLES, jsonl
from tests.replay.logs import row_of, support_chat
from tests.trim.conversations import as_anthropic, as_chat, conversations


def sample(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text("utf-8").splitlines()]


def prefixes(record):
    messages = record["messages"]
    return [{**record, "messages": messages[:i]} for i, m in enumerate(messages) if m["role"] == "assistant"]


def replayed(record, strategy, budget, stable, **choices):
    transcript = formats.read_value(record)
    options = trim_options(
        ShapingSettings(**choices), Config(), StrategySettings(strategy=strategy, max_tokens=budget, stable=stable)
    )
    outcomes = (outcome for _, outcome in ReplayLog(transcript, Plan()).requests(options))
    return [formats.write(transcript, outcome.steps) if outcome.fits else None for outcome in outcomes]


def trimmed(prefix, **options):
    try:
        return ctxcli.trim(prefix, **options)
    except ctxcli.CtxError as error:
        assert error.status == 1
        return None


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("strategy", PRESETS)
@pytest.mark.parametrize(
    ("name", "budget"), [("support-zh.jsonl", 700), ("agent-tools.jsonl", 1200), ("multi-day.jsonl", 400)]
)
def test_each_request_is_what_the_trim_command_prints(ctx, name, budget, strategy, stable):
    record = {"messages": sample(name)[:60]}
    flags = ["--strategy", strategy, "--max-tokens", budget, "--stable" if stable else "--no-stable"]
    printed = ctx("trim", *flags, stdin=jsonl(prefixes(record))).lines
    assert replayed(record, strategy, budget, stable) == printed

    sizes = [line["context_tokens"] for line in ctx("count", "--json", stdin=jsonl(printed)).lines]
    row = row_of(ctx("replay", *flags, "--json", stdin=record).json, strategy, stable)
    assert (row["input_tokens"], row["peak_tokens"]) == (sum(sizes), max(sizes))
    assert row["trimmed_requests"] > 0


@settings(max_examples=30)
@given(
    conversations(broken=True),
    st.sampled_from([as_chat, as_anthropic]),
    st.sampled_from(list(PRESETS)),
    st.integers(60, 1200),
    st.booleans(),
    st.sampled_from(
        [{}, {}, {"pin": ["order=XG1"]}, {"keep_turns": 2}, {"max_messages": 5}, {"summary_role": "system"}]
    ),
)
def test_generated_conversations(said, spell, strategy, budget, stable, choices):
    record = spell(said)
    naive = [trimmed(p, strategy=strategy, max_tokens=budget, stable=stable, **choices) for p in prefixes(record)]
    assert replayed(record, strategy, budget, stable, **choices) == naive


@pytest.mark.parametrize("stable", [False, True])
def test_a_log_out_of_order(stable):
    messages = [{**m, "timestamp": 1_750_000_000 + 60 * i} for i, m in enumerate(support_chat(turns=14))]
    messages[19]["timestamp"] = messages[4]["timestamp"] + 1
    record = {"messages": messages}
    naive = [trimmed(prefix, max_tokens=400, stable=stable) for prefix in prefixes(record)]
    assert replayed(record, "auto", 400, stable) == naive
    none, row = ctxcli.replay(record, strategy="auto", max_tokens=400, stable=stable)["strategies"]
    assert sum(stage["tokens_saved"] for stage in row["stages"]) == none["input_tokens"] - row["input_tokens"]


def test_rows_do_not_depend_on_what_else_is_compared():
    messages = sample("support-en.jsonl")
    together = ctxcli.replay(messages, max_tokens=[600, 50_000])
    for row in together["strategies"][1::5]:
        alone = ctxcli.replay(messages, strategy=row["name"], max_tokens=row["max_tokens"], stable=row["stable"])
        assert {**alone["strategies"][1], "unbeaten": None} == {**row, "unbeaten": None}
