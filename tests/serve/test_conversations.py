"""Whole conversations with the strict mock: what they cost, and what a failure does to their thinking."""

import json
import threading
from http.server import HTTPServer
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ctxcli.live import LiveConversations
from ctxcli.serve.fallback import Signatures, without_thinking
from tests.agents.strict import TASK, Model, handler_for
from tests.serve.conftest import CHAT, body, text
from tests.serve.provider import answer

MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = [{"name": "Read", "input_schema": {"type": "object"}}]


@pytest.fixture
def model():
    mock = Model([("Read", {"file_path": f"m{number}.py"}) for number in range(99)], None)
    with HTTPServer(("127.0.0.1", 0), handler_for(mock)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mock.url = f"http://127.0.0.1:{server.server_port}"
        yield mock
        server.shutdown()


class Agent:
    def __init__(self):
        self.history, self._said = [], {"type": "text", "text": TASK}

    def take(self, steps, proxy):
        for _ in range(steps):
            messages = [*self.history, {"role": "user", "content": [self._said | MARK]}]
            system = [{"type": "text", "text": text("prompt", 1500)} | MARK]
            fields = {"model": "claude-opus-5-5", "thinking": {"type": "adaptive"}, "tools": TOOLS, "system": system}
            reply = proxy.ask("/v1/messages", {**fields, "max_tokens": 100, "stream": True, "messages": messages})
            assert reply.status == 200, reply.data
            events = [json.loads(line[5:]) for line in reply.data.splitlines() if line.startswith(b"data:")]
            thinking, call = (event["content_block"] for event in events if "content_block" in event)
            for delta in (event["delta"] for event in events if event["type"] == "content_block_delta"):
                thinking |= {name: delta[name] for name in ("thinking", "signature") if name in delta}
            self.history += [{"role": "user", "content": [self._said]}]
            self.history += [{"role": "assistant", "content": [thinking, call]}]
            self._said = {"type": "tool_result", "tool_use_id": call["id"], "content": text(call["id"], 800)}


def stats(proxy):
    return json.loads(proxy.ask("/ctx/stats", method="GET").data)


def test_the_money_agrees_with_the_providers_ledger_as_a_loss_and_then_as_a_gain(serve, model):
    proxy, agent = serve("--upstream", model.url, "--max-tokens", 16_000, "-s", "tokens"), Agent()
    while not stats(proxy)["cuts"]:
        assert stats(proxy)["saved_usd"] == 0
        agent.take(1, proxy)
    early = stats(proxy)
    assert early["untrimmed_cost_usd"] == pytest.approx(model.untrimmed_dollars, rel=0.002)
    assert early["saved_usd"] < 0 < early["tokens_before"] - early["tokens"] and proxy.said(", lost $")
    agent.take(45, proxy)
    late = stats(proxy)
    assert late["cost_usd"] == pytest.approx(model.dollars) and late["requests"] == len(model.turns)
    assert 0 < late["saved_usd"] == pytest.approx(model.untrimmed_dollars - model.dollars, rel=0.03)
    assert late["cuts"] == sum(turn["is_cut"] for turn in model.turns)

    families = text_string_to_metric_families(proxy.ask("/ctx/metrics", method="GET").data.decode())
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert samples["ctx_saved_usd"] == late["saved_usd"] and samples["ctx_cuts_total"] == late["cuts"]
    assert samples["ctx_added_seconds_count"] == late["requests"] and samples["ctx_failures_total"] == 0


def test_a_resumed_session_is_not_credited_with_a_cache_miss_that_it_would_not_have_had(serve, model):
    agent, (first, second) = Agent(), (serve("--upstream", model.url, "--max-tokens", 12_000) for _ in range(2))
    agent.take(30, first)
    while not model.turns[-1]["is_cut"]:
        agent.take(1, first)
    saved = model.untrimmed_dollars - model.dollars
    agent.take(2, second)
    assert stats(second)["saved_usd"] == pytest.approx(model.untrimmed_dollars - model.dollars - saved, rel=0.1)


def test_shadow_foretells_the_saving(serve, model):
    real = serve("--upstream", model.url, "--max-tokens", 12_000)
    Agent().take(45, real)
    model.__post_init__()  # an empty cache
    shadow = serve("--upstream", model.url, "--max-tokens", 12_000, "--shadow")
    Agent().take(45, shadow)
    assert stats(shadow)["cost_usd"] == pytest.approx(stats(real)["cost_usd"], rel=0.03)
    assert stats(shadow)["untrimmed_cost_usd"] == pytest.approx(stats(real)["untrimmed_cost_usd"], rel=0.03)


def test_an_unknown_price_is_unknown_and_a_refused_request_costs_nothing(serve, provider):
    proxy = serve("--max-tokens", 1500)
    provider.script.append(answer(429))
    proxy.ask(CHAT, body())
    assert stats(proxy)["cost_usd"] == 0
    proxy.ask(CHAT, body(model="my-own"))
    assert [stats(proxy)[name] for name in ("cost_usd", "saved_usd", "unpriced")] == [None, None, 1]


def test_money_is_shown_in_the_users_currency(serve):
    Path("ctx.toml").write_text("[exchange]\nCNY = 7\n")
    proxy = serve("--currency", "CNY")
    proxy.ask(CHAT, body())
    totals = stats(proxy)
    assert proxy.said("tokens, ¥") and totals["amount"] == pytest.approx(7 * totals["cost_usd"])


def test_a_fallback_after_a_cut_is_accepted_and_so_are_the_turns_after_it(serve, model, monkeypatch):
    proxy, agent = serve("--upstream", model.url, "--max-tokens", 12_000), Agent()
    agent.take(13, proxy)
    assert stats(proxy)["cuts"]
    with monkeypatch.context() as broken:
        broken.setattr(LiveConversations, "trim", lambda *_: 1 / 0)
        agent.take(2, proxy)
    assert model.turns[-1]["has_last_thinking"] and stats(proxy)["failures"] == 2
    agent.take(3, proxy)
    assert model.refused == []


def test_redacted_thinking_is_left_out_of_the_original_too():
    block, said = {"type": "redacted_thinking", "data": "c2Vjc/V0"}, {"type": "text", "text": "Done."}
    made_on_trims = Signatures()
    made_on_trims.add(b'data: {"content_block": {"type": "redacted_thinking", "data": "c2Vjc\\/V0"}}')
    request = json.dumps({"messages": [{"role": "assistant", "content": [block, said]}]}).encode()
    assert json.loads(without_thinking(request, made_on_trims))["messages"][0]["content"] == [said]


def test_shadow_foretells_the_saving_of_a_chat_whose_notes_are_sent_once(serve, model):
    def cost(*flags):
        model.__post_init__()
        proxy, history = serve("--upstream", model.url, "--max-tokens", 8000, *flags), []
        for turn in range(40):
            question = {"type": "text", "text": f"Parcel PX-{turn} is late. Where is PX-{turn // 3}?"}
            messages = [*history, {"role": "user", "content": [question | MARK]}]
            proxy.ask("/v1/messages", body("anthropic", messages=messages))
            history += [{"role": "user", "content": [question]}, {"role": "assistant", "content": text(turn, 400)}]
        return stats(proxy)["cost_usd"]

    assert cost("--shadow") == pytest.approx(cost(), rel=0.05)


def test_thinking_from_before_the_proxy_started_costs_one_second_try(serve, model):
    agent = Agent()
    agent.take(13, serve("--upstream", model.url, "--max-tokens", 12_000))
    agent.take(3, serve("--upstream", model.url, "--max-tokens", 100_000))
    assert len(model.refused) == 1 and model.turns[-1]["has_last_thinking"]
