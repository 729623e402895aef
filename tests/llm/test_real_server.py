"""Opt-in: REAL_LLM_URL names a llama.cpp server on loopback with a 4,096-token context. See docs/architecture.md."""

import json
import os

import pytest

from ctxcli.core.config import Config
from ctxcli.engine.settings import SummaryRequest
from ctxcli.llm import Answerer, ModelSummarizer, ReplyCache, connect
from ctxcli.llm.endpoint import TooLarge
from tests.builders import SAMPLES, user

URL = os.environ.get("REAL_LLM_URL")
pytestmark = pytest.mark.skipif(not URL, reason="set REAL_LLM_URL to run against a real llama.cpp server")


@pytest.fixture
def client():
    return connect("local", URL, config=Config(models={"local": {"window": 4096}}), timeout=300)


def test_a_summary_is_either_usable_and_cached_or_refused_with_a_reason(client):
    lines = (SAMPLES / "support-en.jsonl").read_text("utf-8").splitlines()[1:7]
    messages = tuple((message["role"], message["content"]) for message in map(json.loads, lines))
    written = ModelSummarizer(client).summarize(SummaryRequest("", messages, 60, "en", ("LRH-48213",)))
    print(written)
    assert written.calls[0].input_tokens > 300 and written.calls[0].output_tokens > 0
    if written.text is None:
        assert "the reply was" in written.warning and not ReplyCache().replies()
    else:
        assert client.count([written.text])[0] <= 60
        assert [reply.text for reply in ReplyCache().replies()] == [written.text]


def test_the_servers_own_overflow_error_is_recognised(client):
    with pytest.raises(TooLarge):
        client.endpoint.complete({"model": "local", "messages": [user("parcel " * 6000)], "max_tokens": 1})


def test_a_question_is_answered(client):
    assert "Paris" in Answerer(client).answer({"messages": [user("What is the capital of France?")]})
