"""What a release wrote or read still opens, whole."""

import json
import re
from pathlib import Path

import pytest

import ctxcli
from tests.memory.conftest import redis_url  # noqa: F401
from tests.released.contract import RELEASES

every_release = pytest.mark.parametrize("release", RELEASES, indirect=True)


def read(name):
    return json.loads(Path(name).read_text("utf-8"))


def assert_remembered(ctx, place, released):
    shown = ctx("memory", "show", "--memory", place, "--user", "ann", "--json").json
    for kind in ("facts", "summaries"):
        for old, new in zip(released[kind], shown[kind], strict=True):
            assert old.items() <= new.items()
    question = [{"role": "user", "content": "Hello again. What is my booking reference?"}]
    assert "LRH-48213" in ctx("trim", "--memory", place, "--user", "ann", stdin=question).out


@every_release
@pytest.mark.parametrize(("name", "budget"), [("tuned.toml", 800), ("by-hand.toml", 4000)])
def test_settings_file(ctx, name, budget):
    Path(name).rename("ctx.toml")
    request = ctx("trim", "chat.jsonl").json
    assert ctxcli.count(request)["context_tokens"] <= budget
    assert ("Harbour Books" in str(request)) == (name == "by-hand.toml")


@every_release
@pytest.mark.parametrize("command", ["count", "trim"])
def test_every_key_of_the_settings_file(ctx, command):
    Path("every-key.toml").rename("ctx.toml")
    done = ctx(command, "chat.jsonl")
    assert done.status == 0, done.err
    assert getattr(ctxcli, command)(read("noted.json"))


@every_release
def test_sqlite_store(ctx):
    assert_remembered(ctx, "memory.db", read("memory.json"))


@every_release
def test_redis_record(ctx, redis_url):  # noqa: F811
    import redis

    released = read("redis.json")
    with redis.Redis.from_url(redis_url) as client:
        client.mset(released["keys"])
    assert_remembered(ctx, redis_url, released["shown"])


@every_release
def test_saved_replay(ctx):
    compare = ("replay", "chat.jsonl", "--baseline", "replay.json")
    done = ctx(*compare)
    assert done.status == 0, done.err
    assert ctx(*compare, "--max-tokens", 300).status == 1


@every_release
def test_log_with_notes(ctx):
    log = read("noted.json")
    assert ctx("trim", "noted.json", "--max-tokens", 5000, "--keep-metadata").json == log
    for number in range(30):
        log.append({"role": "user", "content": f"And what is there to see on day {number} of the tour?"})
        log.append({"role": "assistant", "content": "Hills, lochs and a castle or two, weather permitting."})
    request = ctx("trim", "-s", "summary", "--max-tokens", 800, stdin=log).json
    (note,) = [message["content"] for message in request if "[ctx summary]" in message["content"]]
    assert all(value in note for value in ("LRH-48213", "07700 900461", "3 Quarry Lane", "shellfish"))


def test_references_in_a_masked_log(ctx):
    log = [json.loads(line) for line in Path("agent.jsonl").read_text("utf-8").splitlines()]
    masked = read("masked.json")
    references = {found[1]: at for at, m in enumerate(masked) if (found := re.search(r"ref:(\w{8})", str(m)))}
    assert references and ctx("trim", "masked.json", "--keep-metadata").json == masked
    for reference, at in references.items():
        assert ctx("show", reference, "agent.jsonl").out == ctxcli.show(reference, log) == log[at]["content"]


def test_proxy_log(ctx):
    released, today = read("proxy-total.json"), ctx("count", "proxy-log", "--total").json
    sums = ("conversations", "requests", "input_tokens", "cached_tokens", "output_tokens")
    assert [today[name] for name in sums] == [released[name] for name in sums]
    assert ctx("count", "proxy-log", "--by", "user", "--json").json["user"] == "ann"
    untrimmed = ctx("count", "proxy-log", "--json", "--recount").json
    assert untrimmed["context_tokens"] >= ctx("count", "chat.jsonl", "--json").json["turns"][-1]["input_tokens"]
