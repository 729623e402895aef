"""With --stable, the cache and the thinking survive from one cut to the next, whatever is pinned, recalled or added."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxcli
from ctxcli.live import LiveConversations
from ctxcli.trim_setup import trim_setup
from tests.trim.strict_provider import DIALECTS, Provider

TURNS = 36
SENT_ONCE = ("[ctx recall]", "[ctx documents]", "[ctx reminder]")
ADDITIONS = {
    "nothing": lambda turn: {},
    "pin": lambda turn: {"pin": {"order": "KT-5521"}},
    "instruction": lambda turn: {"instruction": f"This is turn {turn + 10}."},
    "docs": lambda turn: {"docs": [{"text": f"Shelf {turn} holds the kettles."}]},
}


def script(seed, calls):
    """Pairs of a reply and what follows it. `calls` is the share of replies that call a tool."""
    chance = random.Random(seed)
    for turn in range(TURNS):
        filler = " ".join(f"Shelf {chance.randrange(900)} is full." for _ in range(chance.randrange(15, 40)))
        if chance.random() < calls:
            yield (f"notes/{turn}.txt", f"call_{turn}"), filler
        else:
            yield (filler, None), f"My order is KT-{turn + 100}. And where is KT-{chance.randrange(turn + 1) + 100}?"


def converse(dialect, turns, trim):
    """The provider after the conversation, and for each request its parts and the signature of the reply before it."""
    provider, history, sent, signature = Provider(dialect), dialect.user("Please check my orders."), [], ""
    for turn, ((text, id), following) in enumerate(turns):
        request = trim(dialect.body(history), turn)
        sent.append((dialect.parts(request), signature))
        signature = provider.answer(request)
        history = history + dialect.reply(signature, text, id)
        history += dialect.result(id, following) if id else dialect.user(following)
    return provider, sent


def cuts_in(sent):
    """The turns whose request has another summary than the one before, or no longer has all of the same results."""
    marks = ("[ctx summary]", "[ctx masked", "[ctx cut")
    edits = [[part.text for part in parts if any(mark in part.text for mark in marks)] for parts, _ in sent]
    return {turn for turn, (before, now) in enumerate(pairwise(edits), 1) if before != now}


def check_cache(provider, sent):
    cuts = cuts_in(sent)
    assert 0 < len(cuts) < TURNS / 3
    # A request reads all but the last two exchanges, and the notes that the request before it had only once.
    for turn in (turn for turn in range(3, TURNS) if not cuts & {turn, turn - 1}):
        lasting = [part.text for part in sent[turn - 2][0] if not any(note in part.text for note in SENT_ONCE)]
        assert provider.reads[turn] >= sum(map(len, lasting[:-2]))


@pytest.mark.parametrize("name", DIALECTS)
@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from([0, 0.5, 1]), st.sampled_from(sorted(ADDITIONS)))
def test_no_request_is_refused_and_the_cache_is_read_between_cuts(name, seed, calls, addition):
    trimmer, adds = ctxcli.Trimmer(max_tokens=5000, stable=True), ADDITIONS[addition]
    provider, sent = converse(DIALECTS[name], script(seed, calls), lambda body, turn: trimmer.trim(body, **adds(turn)))
    if not (addition == "docs" and calls):  # passages move with each question, and so does the tool loop behind them
        check_cache(provider, sent)


@pytest.mark.parametrize("name", [name for name, dialect in DIALECTS.items() if dialect.thinks])
@pytest.mark.parametrize("addition", ["nothing", "pin"])
def test_an_agent_keeps_its_thinking_except_at_a_cut_with_no_state_kept(name, addition):
    trimmer, adds = ctxcli.Trimmer(max_tokens=5000, stable=True, cache_mb=0), ADDITIONS[addition]
    _, sent = converse(DIALECTS[name], script(1, calls=1), lambda body, turn: trimmer.trim(body, **adds(turn)))
    assert lost_thinking(sent) == cuts_in(sent) != set()


@pytest.mark.parametrize("name", DIALECTS)
def test_a_memory_note_stays_in_the_cached_prefix(name, tmp_path):
    trimmer = ctxcli.Trimmer(max_tokens=5000, stable=True, memory=tmp_path / "memory.db")
    earlier = [{"role": "user", "content": "Send it to 4 Mill Lane."}, {"role": "assistant", "content": "I will."}]
    trimmer.trim([*earlier, {"role": "user", "content": "Thanks."}], user="u1")
    provider, sent = converse(DIALECTS[name], script(2, calls=0), lambda body, turn: trimmer.trim(body, user="u1"))
    assert all(any("4 Mill Lane" in part.text for part in parts) for parts, _ in sent)
    check_cache(provider, sent)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize(
    "adds",
    [
        lambda turn: {"pin": {"step": turn // 7}},
        lambda turn: {"docs": [{"text": "Shelves are numbered."}]} if turn % 9 == 4 else {},
        lambda turn: {"instruction": "Greet them."} if turn == 0 else {},
        lambda turn: {"max_tokens": 3000} if turn == 25 else {},
    ],
)
def test_thinking_that_was_made_under_other_settings_is_left_out(stable, adds):
    trimmer = ctxcli.Trimmer(max_tokens=5000, stable=stable)
    _, sent = converse(DIALECTS["anthropic"], script(3, calls=1), lambda body, turn: trimmer.trim(body, **adds(turn)))
    assert len(sent) == TURNS  # the provider refused none


def test_a_field_that_does_not_shape_the_prompt_restarts_nothing():
    trimmer, dialect = ctxcli.Trimmer(max_tokens=5000, stable=True), DIALECTS["openai-responses"]
    prompts = []

    def trim(body, turn):
        result = trimmer.explain(body | {"client_metadata": {"turn": turn}, "max_output_tokens": 500 + turn})
        assert result.request["client_metadata"] == {"turn": turn}
        prompts.append((result.transcript.steps[0], result.meter))
        return result.request

    converse(dialect, script(4, calls=1), trim)
    assert len(set(prompts[1:])) == 1  # a conversation that starts again reads and counts its prompt again


def test_the_automatic_budget_cuts_a_long_run_and_leaves_a_short_one():
    trimmer, dialect = ctxcli.Trimmer(max_tokens="auto"), DIALECTS["anthropic"]
    turns = [((text, id), following * 8) for (text, id), following in [*script(5, calls=1)] * 2]
    turns = [((text, f"call_{number}"), following) for number, ((text, _), following) in enumerate(turns)]
    _, sent = converse(dialect, turns, lambda body, turn: trimmer.trim(body))
    assert min(cuts_in(sent)) > 15 and len(cuts_in(sent)) < 8


def lost_thinking(sent):
    return {turn for turn, (parts, last) in enumerate(sent) if last and last not in [p.signature for p in parts]}


def test_a_system_message_for_one_turn_costs_no_thinking():
    trimmer = ctxcli.Trimmer(max_tokens=5000, stable=True)
    passing = {"role": "system", "content": "Mind the time.", "clear_at": "next_user_message"}

    def trim(body, turn):
        turns = [each for said in body["messages"] for each in [said, passing][: 1 + (said["role"] == "user")]]
        request = trimmer.trim(body | {"messages": turns})
        assert request == ctxcli.trim(body | {"messages": turns}, max_tokens=5000, stable=True)
        return request

    _, sent = converse(DIALECTS["anthropic-automatic"], script(6, calls=1), trim)
    assert lost_thinking(sent) == cuts_in(sent) != set()


def test_a_task_that_is_sent_over_the_budget_costs_no_thinking():
    setup = trim_setup(max_tokens=4000, stable=True)
    setup, conversations = replace(setup, options=replace(setup.options, whole_question=True)), LiveConversations(10**8)
    task = " ".join(f"Check shelf {number}." for number in range(900))

    def trim(body, turn):
        messages = DIALECTS["anthropic"].user(task) + body["messages"][1:]
        return conversations.trim(body | {"messages": messages}, setup).request

    _, sent = converse(DIALECTS["anthropic-automatic"], script(7, calls=1), trim)
    assert all(any(task in part.text for part in parts) for parts, _ in sent)
    assert lost_thinking(sent) == cuts_in(sent) != set()
