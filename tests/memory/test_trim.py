"""Memory through `ctx trim`."""

import json
import socket
import time
from dataclasses import replace

import pytest

import ctxcli
import ctxcli.memory
from ctxcli.memory import remembering
from ctxcli.serve.apis import Body, Route
from ctxcli.serve.service import TrimCall, TrimService
from tests.builders import SAMPLES, assistant, jsonl, user

RETURNING = jsonl([user("Hello again, any news?")])


@pytest.fixture
def trim(ctx, place):
    return lambda who, log, *more: ctx("trim", "--memory", place, "--user", who, *more, stdin=log)


def sample(name):
    return (SAMPLES / name).read_bytes()


@pytest.fixture
def set_day(monkeypatch):
    """Moves the clock of every store that is opened."""
    start, real = time.time(), ctxcli.memory.open_store

    def move(day):
        monkeypatch.setattr(
            ctxcli.memory, "open_store", lambda *given: replace(real(*given), clock=lambda: start + day * 86_400)
        )

    return move


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("support-en.jsonl", ["LRH-48213", "07700 900461", "Quarry Lane"]),
        ("support-zh.jsonl", ["XG20240987", "13800138000", "望澜街"]),
    ],
)
def test_a_returning_customer_is_remembered_and_nobody_else_is_told(trim, name, values):
    assert trim("ann", sample(name)).status == 0
    note = trim("ann", RETURNING).json[0]["content"]
    assert note.startswith("[ctx memory]") and all(value in note for value in values)
    assert trim("bob", RETURNING).json == [user("Hello again, any news?")]


def test_storing_a_log_twice_changes_neither_the_store_nor_the_output(trim, stored_bytes):
    first = trim("ann", sample("support-en.jsonl"))
    before = stored_bytes()
    assert trim("ann", sample("support-en.jsonl")) == first
    assert stored_bytes() == before


def test_a_newer_value_still_comes_last_when_the_old_log_is_stored_again(trim):
    old = [user("My phone number is 202-555-0147."), assistant("Noted."), user("Thanks.")]
    trim("ann", jsonl(old))
    trim("ann", jsonl([user("My new phone number is 202-555-0199.")]))
    trim("ann", jsonl([*old, assistant("Anything else?"), user("Where is the nearest shop?")]))
    remembered = trim("ann", RETURNING).out
    assert remembered.rindex("202-555-0147") < remembered.index("202-555-0199")


@pytest.mark.parametrize(("flags", "days"), [((), (3, 30)), (("--summary-days", 0.5, "--fact-days", 2), (0.5, 2))])
def test_each_layer_expires_and_its_log_does_not_bring_it_back(ctx, trim, place, stored_bytes, set_day, flags, days):
    log = jsonl([user("Is the sauna private?"), assistant("Yes."), user("Book KT-20931.", timestamp=86_400)])
    layers = []
    for day in (0, days[0] - 0.01, days[0], days[1] - 0.01, days[1]):
        set_day(day)
        if day < days[1]:
            trim("ann", log, *flags)
            assert (b"sauna" in stored_bytes()) == (day < days[0])
        shown = ctx("memory", "show", "--memory", place, "--user", "ann", "--json").json
        layers.append((len(shown["facts"]), len(shown["summaries"])))
    assert layers == [(1, 1), (1, 1), (1, 0), (1, 0), (0, 0)]


@pytest.mark.parametrize("date", ["2099-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "0001-01-01T00:00:00+12:00"])
def test_an_impossible_date_neither_comes_last_nor_breaks_show(ctx, trim, place, date):
    trim("ann", [user("My phone is 202-555-0147.", timestamp=date)])
    trim("ann", [user("My phone is 202-555-0199.")])
    facts = ctx("memory", "show", "--memory", place, "--user", "ann", "--json").json["facts"]
    assert [fact["value"] for fact in facts] == ["202-555-0147", "202-555-0199"]


def test_a_store_that_is_down_is_an_error_or_else_a_warning(ctx, redis_url, tmp_path):
    (tmp_path / "text.db").write_text("not a database")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for place in ("text.db", f"redis://127.0.0.1:{unused.getsockname()[1]}"):
            command = ("trim", "--memory", place, "--user", "ann")
            assert ctx(*command, stdin=RETURNING).status == 3
            done = ctx(*command, "--memory-optional", stdin=RETURNING)
            assert (done.status, done.json) == (0, [user("Hello again, any news?")]) and "without memory" in done.err


def test_an_optional_store_that_cannot_be_written_is_still_read(ctx, redis_url, redis_client):
    command = ("trim", "--memory", redis_url, "--user", "ann", "--memory-optional")
    ctx(*command, stdin=[user("My order is KT-20931.")])
    redis_client.config_set("maxmemory", 1)
    try:
        done = ctx(*command, stdin=RETURNING)
    finally:
        redis_client.config_set("maxmemory", 0)
    assert "KT-20931" in done.out and "not remembered" in done.err


def test_a_store_that_was_slow_to_fail_is_not_waited_for_again(ctx, tmp_path, monkeypatch):
    from ctxcli.memory.sqlite import Sqlite

    (tmp_path / "text.db").write_text("not a database")
    reads, read = [], Sqlite.read
    monkeypatch.setattr(Sqlite, "read", lambda *given: reads.append(1) or read(*given))
    monkeypatch.setattr(remembering, "_SLOW_SECONDS", -1)
    log = jsonl({"messages": [user(f"Question {number}?")]} for number in range(3))
    done = ctx("trim", "--memory", "text.db", "--user", "ann", "--memory-optional", stdin=log)
    assert (done.status, len(reads)) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--memory", "m.db"), "--user"),
        (("--memory", "m.db", "--user", " "), "--user"),
        (("--user", "ann"), "--memory"),
        (("--memory", "m.db", "--user", "ann", "--fact-days", -1), "--fact-days"),
        (("--memory", "m.db", "--user", "ann", "--summary-days", "nan"), "nan"),
        (("--memory", "m.db", "--user", "ann", "--redact", "(M-"), "--redact"),
        (("--memory", "localhost:6379", "--user", "ann"), "redis://"),
    ],
)
def test_a_mistake_in_the_flags_is_an_error_even_with_an_optional_store(ctx, flags, words):
    done = ctx("trim", *flags, "--memory-optional", stdin=RETURNING)
    assert done.status == 2 and words in done.err


def test_replay_neither_creates_nor_changes_a_store(ctx, trim, place, stored_bytes):
    replay = ("replay", SAMPLES / "multi-day.jsonl", "--strategy", "auto", "--memory", place, "--user", "ann")
    assert (ctx(*replay).status, stored_bytes()) == (0, b"")
    trim("ann", sample("support-en.jsonl"))
    before = stored_bytes()
    assert (ctx(*replay).status, stored_bytes()) == (0, before)


def test_forget_erases_the_summaries_that_a_model_wrote(ctx, trim, place, server, tmp_path):
    trim("ann", sample("support-en.jsonl"), "--strategy", "summary", "--summarizer", "gpt-4o", "--base-url", server.url)
    assert list(tmp_path.glob("cache/ctx/replies/*/*"))
    ctx("memory", "forget", "--memory", place, "--user", "ann")
    assert not list(tmp_path.glob("cache/ctx/replies/*/*"))
    assert trim("ann", RETURNING).json == [user("Hello again, any news?")]


def test_jobs_do_not_change_what_is_remembered(ctx, monkeypatch):
    monkeypatch.setattr("ctxcli.input.batch._BATCH_BYTES", 1)
    log = jsonl({"messages": [user(f"My phone number is 202-555-01{number}.")]} for number in range(10, 20))
    serial = ctx("trim", "--memory", "a.db", "--user", "ann", stdin=log)
    monkeypatch.delattr("ctxcli.input.executors.ordered_map")
    spread = ctx("trim", "--memory", "b.db", "--user", "ann", "--jobs", 2, stdin=log)
    assert (spread.status, spread.out) == (0, serial.out) and "in one process" in spread.err


@pytest.mark.parametrize(
    "naming",
    [
        {"user": "bob"},
        {"metadata": {"user_id": "bob"}},
        {"safety_identifier": "bob"},
        {"user": "ann", "metadata": {"user_id": "bob"}},
    ],
)
def test_a_record_of_another_user_neither_reads_nor_writes_this_memory(trim, place, naming):
    trim("ann", [user("My order is KT-20931.")])
    record = {**naming, "messages": [user("Where is my order? It is ZZ-55120.")]}
    done = trim("ann", record)
    assert "names another user" in done.err and "KT-20931" not in done.out
    trimmer = ctxcli.Trimmer(memory=place)
    own = json.loads(json.dumps({**naming, "messages": [user("Any news?")]}).replace("bob", "ann"))
    assert "KT-20931" in str(trimmer.trim(own, user="ann"))
    assert "KT-20931" not in str(trimmer.trim({**naming, "messages": [user("Any news?")]}, user="ann"))
    assert "KT-20931" not in str(trimmer.trim(record, user="ann"))
    assert "ZZ-55120" not in str(trimmer.show_memory("ann"))
    assert bool(trim("bob", record).err) == (len(naming) > 1)


def test_a_secret_that_a_model_repeats_is_not_cached(ctx, server, tmp_path):
    server.reply("The customer pays with 5555 5555 5555 4444 and is member M-4471.")
    flags = ("--memory", "m.db", "--user", "ann", "--redact", r"M-\d+", "-s", "summary", "--summarizer", "gpt-4o")
    first, second = (ctx("trim", SAMPLES / "support-en.jsonl", *flags, "--base-url", server.url) for _ in range(2))
    assert first.out == second.out and len(server.requests) == 1
    shown = ctx("memory", "show", "--memory", "m.db", "--user", "ann", "--json").json
    assert shown["cached_replies"] == ["The customer pays with [redacted] and is member [redacted]."]


@pytest.mark.parametrize("one_user", [True, False])
def test_behind_ctx_run_memory_is_the_users_whatever_id_the_agent_sends(one_user):
    trimmer = ctxcli.Trimmer(memory="m.db", user="ann")
    trimmer.trim([{"role": "user", "content": "My order is QH4471."}])
    service = TrimService(trimmer._setup, 10**6, 10**6, None, one_user)
    body = b'{"model":"gpt-4o","metadata":{"user_id":"device-7"},"messages":[{"role":"user","content":"Hello again"}]}'
    assert (b"QH4471" in service.trim(Body(body), TrimCall(Route())).body) == one_user
