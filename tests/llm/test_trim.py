"""A model's summaries and labels, through `ctx trim`."""

import json

import pytest

from tests.builders import SAMPLES, jsonl
from tests.llm.server import completion, refusal

CHAT = [json.loads(line) for line in (SAMPLES / "support-en.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture
def trim(ctx, server):
    flags = ("--strategy", "summary", "--summarizer", "gpt-4o-mini", "--base-url", server.url)
    return lambda messages, *more: ctx("trim", *flags, *more, stdin=jsonl(messages))


def summary_in(finished):
    (note,) = [message for message in finished.json if message["content"].startswith("[ctx summary]")]
    assert note["role"] == "user"
    return note["content"]


def test_anchors_that_the_model_lost_are_added_and_the_request_fits(ctx, trim, server):
    server.reply("The customer is moving a holiday.")
    finished = trim(CHAT, "--max-tokens", 900)
    assert all(text in summary_in(finished) for text in ("moving a holiday", "LRH-48213"))
    assert ctx("count", "--json", stdin=finished.out).json["context_tokens"] <= 900
    assert trim(CHAT, "--max-tokens", 900) == finished and len(server.requests) == 1


def test_a_stable_trim_sends_each_message_to_the_model_once(trim, server):
    for end in range(2, len(CHAT) + 1, 2):
        assert trim(CHAT[:end], "--stable").status == 0
    sent = [text for shown in server.data for message in shown["new_messages"] for text in message.values()]
    assert len(server.requests) > 1 and sent == [message["content"] for message in CHAT[1 : len(sent) + 1]]
    assert "Summary number 1." in server.data[1]["summary_so_far"]


def test_a_background_run_after_the_reply_spares_the_next_request_its_call(trim, server):
    waited = 0
    for end in range(3, len(CHAT), 2):
        trim(CHAT[:end], "--stable")
        before = len(server.requests)
        trim(CHAT[: end + 1], "--stable")
        waited += len(server.requests) - before
    assert waited < len(server.requests)


@pytest.mark.parametrize("response", [refusal(503), completion("The customer", finish="length"), "Holiday. " * 999])
def test_a_failure_gives_the_offline_summary_unless_strict(ctx, trim, server, response):
    server.reply(response)
    offline = ctx("trim", "--strategy", "summary", stdin=jsonl(CHAT))
    lenient, strict = trim(CHAT), trim(CHAT, "--strict")
    assert (lenient.status, lenient.out) == (0, offline.out) and "the offline summary is used" in lenient.err
    assert (strict.status, strict.out) == (3, "")


def test_a_bad_key_stops_the_run(trim, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    server.reply(refusal(401, "Incorrect API key provided: sk-wrong"))
    finished = trim(CHAT)
    assert (finished.status, finished.out) == (3, "")
    assert "OPENAI_API_KEY" in finished.err and "sk-wrong" not in finished.err


def test_a_model_finds_the_intent_where_keywords_do_not(ctx, server, tmp_path):
    def label(body):
        messages = json.loads(body["messages"][1]["content"])["messages"]
        return json.dumps({n: "health" if "walker" in t or "knees" in t else "other" for n, t in messages.items()})

    server.reply(label)
    (tmp_path / "ctx.toml").write_text('[intents]\nhealth = ["doctor"]\nother = ["weather"]\n')
    log = jsonl([*CHAT[:-1], {"role": "user", "content": "And his knees?"}])
    flags = ("trim", "--strategy", "relevance", "--max-tokens", 600)
    assert "folding walker" not in ctx(*flags, stdin=log).out
    assert "folding walker" in ctx(*flags, "--intent-model", "gpt-4o-mini", "--base-url", server.url, stdin=log).out
