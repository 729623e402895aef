import json
import pickle
import socket
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import pytest

from ctxcli.core.errors import CtxError, Status
from ctxcli.engine.settings import Memory, StoredQuote
from ctxcli.input.executors import ordered_map
from ctxcli.memory import open_store, record
from ctxcli.memory.record import Conversation, Fact
from tests.memory.conftest import PASSWORD

DAY = 86_400
NOW = 1_750_000_000.0


def save(store, text, user="ann"):
    """Add a conversation of one sentence, as both a fact and a summary."""

    def revise(held, now):
        quote = StoredQuote("user", (text,), now)
        fact = Fact(quote, now + store.fact_days * DAY)
        added = Conversation(text[:20], facts=(fact,), summary=(quote,), summary_expires=now + DAY)
        return replace(held, conversations=(*held.conversations, added))

    store.update(user, revise)


def on_day(place, day, **options):
    return replace(open_store(place, **options), clock=lambda: NOW + day * DAY)


def values(store, user="ann"):
    return ["".join(quote.sentences) for quote in store.load(user).earlier]


def test_what_is_saved_comes_back_oldest_first(place):
    assert open_store(place).load("ann") == Memory()
    save(on_day(place, 1), "XG1'; --")
    save(on_day(place, 0), "摘要\n\x00")
    assert values(on_day(place, 1)) == ["摘要\n\x00", "XG1'; --"]


def test_version_1_entries_survive_a_write_until_they_expire(place):
    entries = [
        ("fact", "id:order", "订单号", "XG1, XG2", "c1", NOW - DAY, NOW + 9 * DAY),
        ("summary", "c1", "a b 0", "user: on 26 May (current)\nassistant: Done", "c1", NOW - DAY, NOW + DAY),
    ]
    fields = ("kind", "key", "label", "text", "conversation", "at", "expires")
    old = {"version": 1, "entries": [dict(zip(fields, entry, strict=True)) for entry in entries], "seen": ["0a"]}
    store, key = on_day(place, 0), sha256(b"ann").hexdigest()
    store.backend.update(key, lambda _: (json.dumps(old).encode(), NOW + 9 * DAY), NOW)
    save(store, "Leeds")
    new = json.loads(store.backend.read(key))
    assert (new["version"], new["entries"]) == (2, old["entries"])
    assert values(store) == ["订单号: XG1, XG2", "user: on 26 May", "assistant: Done", "Leeds"]
    assert [quote.speaker for quote in store.load("ann").earlier] == ["fact", "summary", "summary", "user"]
    assert values(on_day(place, 2)) == ["订单号: XG1, XG2", "Leeds"]


def test_a_secret_in_a_version_1_entry_is_not_recalled_or_stored_again():
    entry = {"kind": "fact", "key": "id:card", "label": "card", "text": "5555555555554444", "conversation": "c1"}
    old = {"version": 1, "entries": [entry | {"at": NOW, "expires": NOW + DAY}]}
    store = on_day("m.db", 0)
    store.backend.update(sha256(b"ann").hexdigest(), lambda _: (json.dumps(old).encode(), NOW + DAY), NOW)
    assert values(store) == ["card: [redacted]"]
    store.update("ann", lambda record, now: record)
    assert b"5555555555554444" not in Path("m.db").read_bytes()


def test_a_card_that_an_earlier_redactor_missed_goes_when_the_record_is_read():
    store, key = on_day("m.db", 0), sha256(b"ann").hexdigest()
    save(store, "Card for the order: 5555 5555 5555 4444")
    old = json.loads(store.backend.read(key))
    del old["redaction"]
    store.backend.update(key, lambda _: (json.dumps(old).encode(), NOW + DAY), NOW)
    assert values(store) == ["Card for the order: [redacted]"]


def test_redis_drops_a_user_when_everything_has_expired(redis_url, redis_client):
    save(open_store(redis_url), "Leeds")
    assert redis_client.ttl(redis_client.keys()[0]) == pytest.approx(30 * DAY, rel=0.01)


def test_sqlite_drops_users_who_never_came_back(tmp_path):
    save(on_day("m.db", 0), "Leeds")
    save(on_day("m.db", 31), "York", "bob")
    assert b"Leeds" not in (tmp_path / "m.db").read_bytes()


def test_users_are_kept_apart_whatever_their_ids_hold(place):
    users = ["a", "A", "a ", "a:b", "a*", "*", "%", "_", "a\x00b", "' OR 1=1 --", "../a", "é", "e\u0301", "\udc80", "?"]
    users += ["1", "01", "1.0", "用户", "x" * 10_000]
    store = open_store(place)
    for number, user in enumerate(users):
        save(store, str(number), user)
    store.forget("*")
    assert [values(store, user) for user in users] == [[] if u == "*" else [str(n)] for n, u in enumerate(users)]


def test_forgetting_leaves_no_trace(place, stored_bytes):
    store = open_store(place)
    for value in ("Leeds " * 2000, "Leeds"):
        save(store, value)
    save(store, "York", "bob")
    store.forget("ann")
    assert b"Leeds" not in stored_bytes() and b"York" in stored_bytes()
    save(store, "Leeds")
    assert values(store) == ["Leeds"]


def test_a_read_only_store_is_neither_created_nor_changed(place, stored_bytes):
    reader = pickle.loads(pickle.dumps(open_store(place, read_only=True)))
    save(reader, "York")
    assert (values(reader), stored_bytes()) == ([], b"")
    save(open_store(place), "Leeds")
    before = stored_bytes()
    save(reader, "York")
    with pytest.raises(CtxError, match="read-only"):
        reader.forget("ann")
    assert (values(reader), stored_bytes()) == (["Leeds"], before)


def write_ten(store, writer):
    for number in range(10):
        save(store, f"{writer}-{number}")


def test_parallel_writers_lose_nothing(place):
    store = open_store(place)
    list(ordered_map(partial(write_ten, store), range(4), 4))
    assert sorted(values(store)) == [f"{writer}-{number}" for writer in range(4) for number in range(10)]


WRITER = """
import itertools, sys
from ctxcli.memory import open_store
from ctxcli.memory.migration import Version1Entry
from ctxcli.memory.record import Record
for n in itertools.count():
    texts = (str(n), str(n) * 3_000_000, str(n))
    entries = tuple(Version1Entry("fact", "k", "n", text, "c", 0.0, 4e9) for text in texts)
    open_store(sys.argv[1]).update(sys.argv[2], lambda held, now: Record(entries=entries))
    print(n, flush=True)
"""


def test_a_kill_in_mid_write_loses_nothing_already_stored(place):
    store = open_store(place, read_only=True)
    for delay in (0.005, 0.02, 0.04):
        user = f"killed after {delay}"
        with subprocess.Popen([sys.executable, "-c", WRITER, place, user], stdout=subprocess.PIPE) as writer:
            first = writer.stdout.readline()
            time.sleep(delay)
            writer.kill()
            confirmed = int((first + writer.stdout.read()).split()[-1])
        a, _, b = (entry.text for entry in store.read(user).entries)
        assert a == b and int(a) >= confirmed


def test_a_new_file_is_private(tmp_path):
    save(open_store("made/m.db"), "Leeds")
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("made", "made/m.db")] == [0o700, 0o600]


def test_a_record_from_a_newer_version_is_refused_and_kept(place, stored_bytes, monkeypatch):
    store = open_store(place)
    with monkeypatch.context() as patch:
        patch.setattr(record, "VERSION", 3)
        save(store, "Leeds")
    before = stored_bytes()
    with pytest.raises(CtxError, match="its version is 3"):
        save(store, "York")
    assert stored_bytes() == before


@pytest.mark.parametrize(
    ("statement", "words"), [("PRAGMA user_version = 2", "version is 2"), ("PRAGMA application_id = 0", "not a ctx")]
)
def test_another_schema_is_refused(statement, words):
    store = open_store("m.db")
    save(store, "Leeds")
    with closing(sqlite3.connect("m.db")) as database:
        database.execute(statement)
    with pytest.raises(CtxError, match=words):
        save(store, "York")


@pytest.mark.parametrize("name", ["chat.jsonl", "chat.jsonl/m.db", "."])
def test_a_path_that_is_no_database_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / "chat.jsonl").write_text('{"role": "user"}\n')
    with pytest.raises(CtxError, match="memory store") as caught:
        save(open_store(name), "Leeds")
    assert caught.value.status == Status.SERVICE_FAILED
    assert (tmp_path / "chat.jsonl").read_text() == '{"role": "user"}\n'


def test_an_unreachable_redis_is_a_clear_error_without_the_password(redis_url):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        wrong = redis_url.replace(PASSWORD, PASSWORD + "x")
        for url in (f"redis://:{PASSWORD}@{address}", f"redis://{address}?password={PASSWORD}", wrong):
            with pytest.raises(CtxError, match=r"redis://127\.0\.0\.1") as caught:
                open_store(url).load("ann")
            assert caught.value.status == Status.SERVICE_FAILED and PASSWORD not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    ["redis://:hun/ter@127.0.0.1", "redis://:hun#ter@127.0.0.1", "redis://127.0.0.1/db", "mysql://a:hun@127.0.0.1"],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(CtxError, match="redis://") as caught:
        open_store(url)
    assert "hun" not in str(caught.value)


def test_without_redis_the_error_says_how_to_install_it(redis_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(CtxError, match="pip install"):
        open_store(redis_url).load("ann")


@pytest.mark.parametrize(
    "name", ["localhost:6379", ":hun@127.0.0.1:6379/0", ":memory:", "redis:/localhost", "~no-such-user/m.db"]
)
def test_what_is_not_meant_as_a_file_is_refused(name):
    with pytest.raises(CtxError, match="--memory") as caught:
        open_store(name)
    assert caught.value.status == Status.BAD_INPUT and "hun" not in str(caught.value)


def test_an_empty_file_is_made_private_before_it_is_filled(tmp_path):
    (path := tmp_path / "m.db").touch()
    path.chmod(0o644)
    save(open_store(path), "Leeds")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_database_that_redis_lacks_is_named_as_the_fault(redis_url):
    with pytest.raises(CtxError, match="Check the database number"):
        open_store(redis_url.removesuffix("0") + "99").load("ann")
