import pytest

import ctxcli
from ctxcli.llm import ReplyCache
from ctxcli.llm.endpoint import Reply
from ctxcli.memory import forget, open_store, record, show
from tests.builders import user

SENTENCE = "[red]The kettle\x1b[2J, 订单号XG20931。"


def remember(place, who):
    ctxcli.trim([user(SENTENCE, timestamp="2025-03-02T10:00:00Z")], memory=place, user=who)


def test_show_prints_everything_as_text(ctx, place):
    remember(place, "ann")
    ReplyCache("ann").put("k", Reply("A cached summary."))
    shown = ctx("memory", "show", "--memory", place, "--user", "ann")
    assert all(text in shown.out for text in ("订单号", r"kettle\x1b[2J", "[red]The", "A cached summary."))
    data = ctx("memory", "show", "--memory", place, "--user", "ann", "--json").json
    fact = {"key": "id", "label": "id", "value": "XG20931", "sentence": SENTENCE, "said": "2025-03-02T10:00:00Z"}
    assert fact.items() <= data["facts"][0].items()
    assert (data["summaries"][0]["text"], data["cached_replies"]) == (f"user: {SENTENCE}", ["A cached summary."])
    assert show(open_store(place), "ann") == data


def test_forget_from_python_says_how_much_went(place):
    remember(place, "ann")
    assert forget(open_store(place), "ann") == {"facts": 1, "summaries": 1, "cached_replies": 0}
    assert show(open_store(place), "ann") == {"user": "ann", "facts": [], "summaries": [], "cached_replies": []}


def test_forget_erases_one_user_and_their_cached_summaries(ctx, place):
    for who in ("ann", "shared"):
        remember(place, who)
    for who in ("ann", "shared", None):
        ReplyCache(who).put("k", Reply("A cached summary."))
    done = ctx("memory", "forget", "--memory", place, "--user", "shared")
    assert (done.status, done.out) == (0, "") and "facts: 1, summaries: 1, cached replies: 1" in done.err
    assert "nothing is stored" in ctx("memory", "show", "--memory", place, "--user", "shared").err
    assert open_store(place).load("ann").earlier and ReplyCache("ann").get("k") and ReplyCache().get("k")


def test_forget_erases_what_it_cannot_read(ctx, place, stored_bytes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(record, "VERSION", 3)
        remember(place, "ann")
    assert ctx("memory", "forget", "--memory", place, "--user", "ann").status == 0
    assert b"kettle" not in stored_bytes()


@pytest.mark.parametrize("action", ["show", "forget"])
def test_a_mistyped_path_or_a_missing_flag_is_an_error(ctx, tmp_path, action):
    assert ctx("memory", action, "--memory", "typo.db", "--user", "ann").status == 3
    assert not (tmp_path / "typo.db").exists()
    assert ctx("memory", action, "--memory", "typo.db").status == 2


def test_forgetting_an_unknown_user_says_that_nothing_was_erased(ctx, place):
    remember(place, "ann")
    done = ctx("memory", "forget", "--memory", place, "--user", "Ann")
    assert done.status == 0 and "nothing was erased" in done.err


def test_an_id_is_the_same_user_under_a_c_locale(ctx):
    remember("m.db", "张")
    undecoded = "张".encode().decode("ascii", "surrogateescape")
    shown = ctx("memory", "show", "--memory", "m.db", "--user", undecoded, "--json").json
    assert (shown["user"], len(shown["facts"])) == ("张", 1)
