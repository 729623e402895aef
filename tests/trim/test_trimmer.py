"""`ctxcli.Trimmer`: whatever it has seen before, it answers as a first call would."""

import asyncio
import copy
import itertools
import json
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxcli
from ctxcli.engine.notes.catalogue import Catalogue
from ctxcli.formats.entries import Entries
from ctxcli.tokens.tokenizer import BuiltIn
from tests.builders import assistant, calling, result, system, user
from tests.trim.chats import agent_run, chat
from tests.trim.conversations import FORMATS, Said, conversations

SETTINGS = [
    {},
    {"stable": True},
    {"stable": True},
    {"stable": True, "strategy": "summary", "keep_turns": 2},
    {"stable": True, "strategy": "relevance"},
    {"strategy": "mask+window", "max_messages": 6},
    {"strategy": "tokens", "keep_metadata": True},
]
PER_CALL = [
    *[{}] * 6,
    {"pin": {"tier": "gold"}},
    {"instruction": "Be brief."},
    {"query": "the Leeds depot"},
    {"docs": [{"text": "Parcels leave Leeds at dawn."}]},
    {"max_tokens": 350},
]


def told(trimmer, request, **per_call):
    try:
        done = trimmer.explain(request, **per_call)
    except ctxcli.CtxError as error:
        return error.status, str(error)
    changes = [(c.stage, c.action, c.tokens_saved, c.reason, [m.line for m in c.messages]) for c in done.changes]
    return done.request, done.tokens_before, done.tokens, done.budget, done.changed, done.warnings, changes


def entries_of(request):
    return request if isinstance(request, list) else next(request[key] for key in _KEYS if key in request)


_KEYS = ("messages", "input", "contents", "conversations")


def first(request, count):
    entries = entries_of(request)
    return entries[:count] if request is entries else {k: v[:count] if v is entries else v for k, v in request.items()}


def edit_a_text(value, pick):
    """Changes, in place, one text of some length somewhere inside the value."""
    places, pending = [], [value]
    while pending:
        holder = pending.pop()
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(item, dict | list):
                pending.append(item)
            elif isinstance(item, str) and " " in item and not item.startswith("{"):
                places.append((holder, key))
    if places:
        holder, key = pick.choice(places)
        holder[key] += " Also ticket ZQ5512."


def turns(request, pick):
    """Growing prefixes of the request, now and then edited in place, forked, reordered or asked for again."""
    entries, length = entries_of(request), 0
    for _ in range(14):
        move = pick.random()
        if move < 0.6 or length < 2:
            length = min(len(entries), length + pick.choice([1, 1, 2, 2, 3, 8]))
        elif move < 0.75:
            edit_a_text(entries[pick.choice([pick.randrange(length), length - 1])], pick)
        elif move < 0.85:
            length -= pick.randrange(1, min(length, 5))
            edit_a_text(entries[length - 1], pick)
        elif move < 0.9:
            entries.insert(length, copy.deepcopy(entries[pick.randrange(length)]))
            length += 1
        elif move < 0.95:
            edit_a_text(request, pick)
        yield first(request, length)


def check_warm_equals_cold(said, spell, pick):
    request = json.loads(json.dumps(spell(said)))
    if pick.random() < 0.3:
        request = entries_of(request)
    for number, entry in enumerate(entries_of(request)) if pick.random() < 0.3 else ():
        if entry.get("role") == "assistant" and "id" not in entry:
            entry |= {"id": f"r{number}", "usage": {"input_tokens": 60 * number + pick.randrange(200)}}
    budget = pick.choice([{"max_tokens": 300}, {"max_tokens": 900}, {"window": 1800}, {}])
    chosen = pick.choice(SETTINGS) | budget
    warm = ctxcli.Trimmer(cache_mb=pick.choice([0.2, 100, 100]), **chosen)
    cold = ctxcli.Trimmer(cache_mb=0, **chosen)
    for sent in turns(request, pick):
        per_call = pick.choice(PER_CALL)
        answer = told(warm, sent, **per_call)
        assert answer == told(cold, sent, **per_call)
        if pick.random() < 0.1:
            warm.trim(chat(turns=10), max_tokens=10_000)  # in the small cache, this evicts the conversation
    if len(answer) > 2:
        assert answer[0] == ctxcli.trim(sent, **chosen | per_call)


@pytest.mark.parametrize("spell", FORMATS)
@settings(max_examples=10)
@given(said=conversations(broken=True), seed=st.integers())
def test_a_warm_trimmer_equals_a_cold_trim(spell, said, seed):
    check_warm_equals_cold(said, spell, random.Random(seed))


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("spell", FORMATS)
def test_a_warm_turn_reads_and_counts_only_what_is_new(spell, bare, monkeypatch):
    said = [Said("system", "Help.")]
    for number in range(60):
        said.append(Said("user", f"Where is parcel PK{number} now?"))
        said.append(Said("assistant", calls=[("call", f"PK{number} is in Leeds")], thinks=True))
        said.append(Said("assistant", f"Parcel PK{number} is in Leeds."))
    request = spell([*said, Said("user", "Thanks a lot.")])
    request = entries_of(request) if bare else request
    trimmer = ctxcli.Trimmer(max_tokens=100_000, stable=True)
    trimmer.trim(first(request, -3))
    read, counted, iterate, count = [], [], Entries.__iter__, BuiltIn.__call__
    monkeypatch.setattr(Entries, "__iter__", lambda self: read.extend(self.values) or iterate(self))
    monkeypatch.setattr(BuiltIn, "__call__", lambda self, texts: counted.extend(texts) or count(self, texts))
    assert not trimmer.explain(copy.deepcopy(request)).changed
    assert 3 <= len(read) <= 8
    assert 1 <= len(counted) <= 8


def test_a_moving_cache_breakpoint_does_not_have_the_history_indexed_again(monkeypatch):
    def marked(messages):
        last = {"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "ephemeral"}}
        return {"model": "claude-sonnet-4-5", "system": "Help.", "messages": [*messages[1:-1], user([last])]}

    messages, trimmer, added, add = chat(turns=40), ctxcli.Trimmer(max_tokens=700), [], Catalogue.add
    trimmer.trim(marked(messages[:-2]))
    expected = ctxcli.trim(marked(messages), max_tokens=700)
    monkeypatch.setattr(Catalogue, "add", lambda self, sources: added.append(sources) or add(self, sources))
    assert trimmer.trim(marked(messages)) == expected
    assert len(added) == 2


def pydantic_ai_history():
    """Only the newest instructions are sent, and a reply's time is in whole seconds."""
    for turn in range(5):
        asked = {"part_kind": "user-prompt", "content": f"Step {turn}?", "timestamp": f"2026-01-01T10:00:0{turn}.5Z"}
        yield {"kind": "request", "parts": [asked], "instructions": f"Be brief, version {turn // 2}."}
        answer = {"part_kind": "text", "content": "Done."}
        yield {"kind": "response", "parts": [answer], "timestamp": f"2026-01-01T10:00:0{turn}Z"}


def expiring_instruction():
    turn = [user("Go on."), system("In French.", clear_at="next_user_message"), assistant("Oui."), assistant("Bon.")]
    return {"model": "claude-opus-4-8", "max_tokens": 99, "system": "Help.", "messages": copy.deepcopy(turn * 3)}


@pytest.mark.parametrize("history", [list(pydantic_ai_history()), expiring_instruction()])
def test_a_new_message_that_changes_how_earlier_ones_read(history):
    warm, cold = ctxcli.Trimmer(), ctxcli.Trimmer(cache_mb=0)
    for count in range(1, len(entries_of(history)) + 1):
        assert told(warm, first(history, count)) == told(cold, first(history, count))


def test_neither_the_input_nor_the_cache_shares_anything_with_the_output():
    messages, trimmer = agent_run(6), ctxcli.Trimmer(max_tokens=100_000)
    logged = copy.deepcopy(messages)
    trimmer.trim(messages)[2]["tool_calls"][0]["function"]["name"] = "changed by the caller"
    assert messages == logged
    assert trimmer.trim(messages) == logged


@pytest.mark.parametrize(("before", "after"), [(1, True), (1, 1.0), (2**70, 2**70 + 1), ("\ud800", "\ud800!")])
def test_an_edit_is_noticed_even_between_values_that_json_libraries_confuse(before, after):
    messages, trimmer = [user("Hello.", extra=before), assistant("Hi."), user("Well?")], ctxcli.Trimmer()
    trimmer.trim(messages)
    messages[0]["extra"] = after
    assert repr(trimmer.trim(messages)) == repr(ctxcli.trim(messages))


def test_a_fault_that_spans_the_whole_conversation_is_still_found():
    def body(count):
        marked = {"type": "text", "text": "Go on.", "cache_control": {"type": "ephemeral"}}
        exchange = [
            user([marked]),
            assistant("Yes."),
            user("More."),
            assistant("Yes."),
            user("More."),
            assistant("So."),
        ]
        return {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": [*exchange * count, user("End.")]}

    trimmer = ctxcli.Trimmer()
    assert ["cache_control" in "".join(trimmer.explain(body(n)).warnings) for n in range(1, 7)] == [False] * 4 + [
        True
    ] * 2


def test_explain_tells_what_was_dropped_and_a_call_can_ask_for_less():
    messages, trimmer = chat(turns=20), ctxcli.Trimmer(strategy="tokens")
    whole = trimmer.explain(messages)
    assert (whole.changed, whole.changes, whole.tokens) == (False, (), ctxcli.count(messages)["context_tokens"])
    less = trimmer.explain(messages, max_tokens=whole.tokens // 2)
    assert less.changed and less.tokens <= less.budget == whole.tokens // 2
    assert sum(change.tokens_saved for change in less.changes) == less.tokens_before - less.tokens
    dropped = {message.line for change in less.changes for message in change.messages}
    assert less.request == [message for number, message in enumerate(messages, 1) if number not in dropped]


def test_threads_share_a_trimmer_and_nothing_in_the_process_changes(monkeypatch):
    histories = [[system(f"Shop {shop}."), *chat(turns=12)[1:]] for shop in range(3)]
    jobs = [history[:end] for end in range(2, 26, 2) for history in histories for _ in range(2)]
    expected = [ctxcli.trim(job, max_tokens=300, stable=True) for job in jobs]
    trimmer, interval = ctxcli.Trimmer(max_tokens=300, stable=True), sys.getswitchinterval()
    monkeypatch.delattr("sys.setrecursionlimit")
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(trimmer.trim, jobs)) == expected
    finally:
        sys.setswitchinterval(interval)


def test_atrim_leaves_the_event_loop_free():
    from ctxcli.stages import Stage

    loop_ran = threading.Event()

    class WaitsForTheLoop(Stage):
        name = "waits"

        def edits(self, view):
            assert loop_ran.wait(10)
            return []

    async def main():
        asyncio.get_running_loop().call_later(0.01, loop_ran.set)
        return await ctxcli.Trimmer(strategy=WaitsForTheLoop(), max_tokens=200).atrim(chat(), instruction="Be brief.")

    assert asyncio.run(main())[-1] == user("[ctx reminder]\nBe brief.")


def test_the_cache_keeps_to_its_bound():
    import gc
    import tracemalloc

    trimmer = ctxcli.Trimmer(max_tokens=300, cache_mb=1)
    trimmer.trim(chat(turns=10))
    tracemalloc.start()
    try:
        for shop in range(30):
            trimmer.trim([system(f"Shop {shop}."), *chat(turns=10)[1:]])
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 100_000 < held < 1_000_000


def test_memory_is_shown_and_forgotten(tmp_path):
    trimmer = ctxcli.Trimmer(memory=tmp_path / "memory.db")
    trimmer.trim([user("My order number is XG20240987."), assistant("Noted."), user("Thanks.")], user="ann")
    assert "XG20240987" in json.dumps(trimmer.show_memory("ann"))
    assert "XG20240987" not in json.dumps(trimmer.trim([user("Which order was it?")], user="bob"))
    assert "XG20240987" in json.dumps(trimmer.trim([user("Which order was it?")], user="ann"))
    trimmer.forget("ann")
    assert "XG20240987" not in json.dumps(trimmer.show_memory("ann"))
    assert trimmer.trim([user("Which order was it?")], user="ann") == [user("Which order was it?")]
    with pytest.raises(ctxcli.CtxError, match="no memory store"):
        ctxcli.Trimmer().forget("ann")


def cuts_among(requests):
    return [index for index, (a, b) in enumerate(itertools.pairwise(requests)) if b[: len(a)] != a]


def test_a_budget_that_follows_recorded_usage_does_not_move_earlier_cuts():
    messages, pick, trimmer = agent_run(50), random.Random(0), ctxcli.Trimmer()
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    for index in replies:
        hidden = 500 + pick.randrange(600)
        messages[index]["usage"] = {"prompt_tokens": trimmer.explain(messages[:index]).tokens + hidden}
    results = [ctxcli.Trimmer(window=9000, stable=True).explain(messages[:index]) for index in replies]
    assert len({done.budget for done in results}) > 20
    cuts = cuts_among([done.request for done in results])
    assert cuts and all(results[index + 1].tokens < 0.6 * results[index].tokens for index in cuts)


def test_what_changes_from_call_to_call_stays_behind_the_stable_prefix():
    messages, trimmer = agent_run(50), ctxcli.Trimmer(max_tokens=6000, stable=True, strategy="relevance")
    ends = range(4, len(messages) + 1, 2)
    varied = [trimmer.trim(messages[:end], instruction="Go on. " * (end % 7 + 1), query=f"job {end}") for end in ends]
    fixed = [trimmer.trim(messages[:end], instruction="Go on.") for end in ends]
    assert [request[:-1] for request in varied] == [request[:-1] for request in fixed]


@pytest.mark.parametrize("settings", [{"cache_mb": -1}, {"cache_mb": "1"}, {"budget": 5}])
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ctxcli.CtxError, match=next(iter(settings))):
        ctxcli.Trimmer(**settings)


def test_a_call_that_failed_leaves_the_trimmer_usable():
    messages, trimmer = [user("Look."), calling("a"), result("a", "Seen."), user("Well?")], ctxcli.Trimmer()
    trimmer.trim(messages)
    with pytest.raises(ctxcli.CtxError, match="message 5"):
        trimmer.trim([*messages, {"role": "nobody", "content": "Hi."}])
    with pytest.raises(ctxcli.CtxError, match="must stay"):
        trimmer.trim(messages, max_tokens=2)
    assert trimmer.trim(messages) == messages


def test_a_format_can_be_named():
    hello = [{"role": "user", "content": "Hello."}]
    assert "max_tokens" in ctxcli.trim(hello, format="anthropic", output="request")
    assert "max_tokens" not in ctxcli.trim(hello, output="request")
    with pytest.raises(ctxcli.CtxError, match="unknown format"):
        ctxcli.Trimmer(format="morse")


def test_a_call_that_names_no_user_goes_without_memory():
    trimmer = ctxcli.Trimmer(memory="memory.db")
    trimmer.trim([user("My order number is XG20240987.")], user="ann")
    for _ in range(2):
        assert trimmer.trim([user("My order number is QH55210077.")]) == [user("My order number is QH55210077.")]
    assert trimmer.trim([user("Any news?")]) == [user("Any news?")]


PROMPT = "Be brief, and never promise a date. " * 30
SCHEMA = {"type": "object", "properties": {"number": {"type": "string", "description": "As on the receipt. " * 20}}}


@pytest.mark.parametrize(
    ("model", "prompt", "tool", "whole"),
    [
        (
            "gpt-4o",
            PROMPT,
            {"type": "function", "function": {"name": "find", "parameters": SCHEMA}},
            lambda messages: {"messages": [system(PROMPT), *messages]},
        ),
        (
            "claude-haiku-4-5",
            [{"type": "text", "text": PROMPT}],
            {"name": "find", "input_schema": SCHEMA},
            lambda messages: {"system": PROMPT, "messages": messages},
        ),
    ],
)
def test_a_calls_own_model_prompt_and_tools_are_counted_and_not_returned(model, prompt, tool, whole):
    history = [say(f"Line {n} is about the rain on the quay. " * 5) for n in range(20) for say in (user, assistant)]
    trimmer, budget = ctxcli.Trimmer(model="gemini-2.5-flash", max_tokens=1600), 1600
    alone = trimmer.explain(history[:-1])
    result = trimmer.explain(history[:-1], model=model, system=prompt, tools=[tool], pin={"tier": "gold"})
    assert "system" not in {message["role"] for message in result.request} and "tier: gold" in str(result.request)
    sent = ctxcli.count({**whole(result.request), "tools": [tool]}, model=model)["context_tokens"]
    assert sent == result.tokens <= budget
    assert trimmer.explain(history[:-1]).request == alone.request != result.request
    with pytest.raises(ctxcli.CtxError, match="system prompt"):
        trimmer.trim(history[:-1], system=prompt, max_tokens=100)


@pytest.mark.parametrize("keywords", [{"system": 5}, {"tools": "find"}, {"tools": [len]}, {"model": 4}])
def test_a_calls_keyword_of_the_wrong_type_is_refused_by_name(keywords):
    with pytest.raises(ctxcli.CtxError, match=f"{next(iter(keywords))} must be"):
        ctxcli.Trimmer().trim([user("Hi")], **keywords)
