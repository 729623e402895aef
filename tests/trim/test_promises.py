"""The five promises of `ctx trim`, on generated conversations, budgets and strategies."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxcli
from ctxcli.engine.strategies import STAGES
from tests.builders import SAMPLES
from tests.conftest import run_ctx
from tests.trim import checker
from tests.trim.conversations import FORMATS, as_chat, conversations

PRESETS = ["auto", "window", "tokens", "mask", "roles", "importance", "relevance", "summary", "tiered"]
_chains = st.lists(st.sampled_from(sorted(STAGES)), min_size=2, max_size=4).map("+".join)
_EXTRAS = [
    ("--stable",),
    ("--pin", "order=XG20240987"),
    ("--instruction", "Be brief."),
    ("--docs", SAMPLES / "docs" / "passages.jsonl"),
    ("--min-messages", 2),
    ("--max-messages", 5),
    ("--keep-turns", 2),
    ("--summary-role", "system"),
]
_extras = st.lists(st.sampled_from(_EXTRAS), max_size=2, unique=True).map(lambda groups: sum(groups, ()))
_shares = st.sampled_from([0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 0.99, 1])


def counted(request):
    return ctxcli.count(request)["context_tokens"]


def check_promises(request, strategy, share, extras=(), in_order=True):
    size = counted(request)
    budget = max(1, int(size * share))
    command = ["trim", "--strategy", strategy, "--max-tokens", budget, "--keep-metadata", *extras]
    done = run_ctx(*command, "--explain", stdin=request)
    if done.status:
        assert (done.status, done.out) == (1, "")
        needed = int(done.err.split("what must stay takes ")[1].split(" ")[0].replace(",", ""))
        assert needed > budget
        assert run_ctx(*command, "--max-tokens", needed, stdin=request).status == 0
        return
    trimmed = done.json
    assert counted(trimmed) <= budget
    if trimmed.get("model") == "gpt-4o":
        assert checker.least_tokens(trimmed) <= budget
    checker.check_accepted(request, trimmed, "--stable" in extras)
    checker.check_kept(request, trimmed, done.err)
    checker.check_nothing_silent(request, trimmed, done.err)
    assert run_ctx(*command, stdin=request).out == done.out
    again = run_ctx(*command, "--explain", stdin=trimmed)
    assert again.json == trimmed, f"{done.err}\n{again.err}"
    if share == 1 and in_order and extras in ((), ("--stable",)):
        assert trimmed == request


@pytest.mark.parametrize("preset", PRESETS)
@settings(max_examples=20)
@given(said=conversations(), share=_shares, extras=_extras)
def test_every_preset(preset, said, share, extras):
    check_promises(as_chat(said), preset, share, extras)


@settings(max_examples=80)
@given(said=conversations(), chain=_chains, share=_shares, extras=_extras)
def test_random_chains(said, chain, share, extras):
    check_promises(as_chat(said), chain, share, extras)


@pytest.mark.parametrize("spell", FORMATS[1:])
@settings(max_examples=30)
@given(said=conversations(), strategy=st.sampled_from(PRESETS) | _chains, share=_shares, extras=_extras)
def test_every_format(spell, said, strategy, share, extras):
    request = spell(said)
    sides = [
        turn["from"] in ("gpt", "function_call")
        for turn in request.get("conversations", ())
        if turn["from"] != "system"
    ]
    alternates = all(is_reply == (index % 2 == 1) for index, is_reply in enumerate(sides))  # as ShareGPT must
    check_promises(request, strategy, share, extras, in_order=alternates)


@pytest.mark.parametrize("spell", FORMATS)
@settings(max_examples=15)
@given(said=conversations(broken=True), strategy=st.sampled_from(PRESETS), share=_shares)
def test_input_with_missing_results(spell, said, strategy, share):
    check_promises(spell(said), strategy, share, in_order=False)


@settings(max_examples=60)
@given(said=conversations(), strategy=st.sampled_from(PRESETS) | _chains, extras=_extras)
def test_default_limits_are_repeatable(said, strategy, extras):
    request, command = as_chat(said), ["trim", "--strategy", strategy, "--keep-metadata", *extras]
    done = run_ctx(*command, "--explain", stdin=request)
    checker.check_accepted(request, done.json)
    checker.check_kept(request, done.json, done.err)
    checker.check_nothing_silent(request, done.json, done.err)
    assert run_ctx(*command, stdin=done.json).json == done.json


@pytest.mark.parametrize("extra", _EXTRAS[1:])
@settings(max_examples=10)
@given(said=conversations(), strategy=st.sampled_from(PRESETS), share=_shares)
def test_stable_with_each_limit_and_addition(extra, said, strategy, share):
    check_promises(as_chat(said), strategy, share, ("--stable", *extra))
