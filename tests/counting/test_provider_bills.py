"""What providers, gateways and tracers billed, where the plain usage alone would give another figure."""

import pytest

from tests.builders import assistant, jsonl, user
from tests.formats.samples import said, text, turn

AT = "2026-12-22T02:00:00Z"


def logged(model, response, **fields):
    return {"timestamp": AT, "model": model, "messages": [user("Hi")], "response": response, **fields}


def completion(**usage):
    return {"choices": [{"message": assistant("Hello")}], "usage": usage}


@pytest.fixture
def total(ctx):
    return lambda *records: ctx("count", "--total", stdin=jsonl(records)).json


@pytest.mark.parametrize(
    ("category", "content", "dollars"),
    [("cyber", [], 0), (None, [], 0), ("bio", [], 0.5), ("cyber", [text("Well")], 0.5)],
)
def test_a_refusal_is_billed_by_its_category_unless_it_had_begun_to_answer(total, category, content, dollars):
    ending = {"stop_reason": "refusal", "stop_details": {"category": category}}
    response = assistant(content, usage={"input_tokens": 100_000}, **ending)
    assert total(logged("claude-opus-4-8", response))["cost_usd"] == pytest.approx(dollars)


@pytest.mark.parametrize(("category", "dollars"), [("bio", 1.5), ("cyber", 0.5)])
def test_a_declined_pass_is_billed_on_its_own_model(total, category, dollars):
    passes = [
        {"type": "message", "model": "claude-fable-5", "input_tokens": 100_000},
        {"type": "fallback_message", "model": "claude-opus-4-8", "input_tokens": 100_000},
    ]
    content = [{"type": "fallback", "trigger": {"category": category}}, text("Hello")]
    response = assistant(content, usage={"input_tokens": 100_000, "iterations": passes})
    assert total(logged("claude-opus-4-8", response))["cost_usd"] == pytest.approx(dollars)


def test_a_twelve_hour_write_costs_twice_a_short_one(total):
    def cost(lifetime):
        details = {"cache_write_tokens": 100_000, "cache_write_tokens_details": {lifetime: 100_000}}
        usage = {"input_tokens": 100_000, "input_tokens_details": details}
        return total(logged("gpt-5.6-sol", {"output": [said("assistant", "Hello")], "usage": usage}))["cost_usd"]

    assert cost("ttl_12h_tokens") == pytest.approx(2 * cost("ttl_30m_tokens"))


def test_gemini_bills_searches_by_the_prompt_and_then_by_the_query(total):
    def fee(model):
        def cost(*queries):
            candidate = {"content": turn("model", "Hello"), "groundingMetadata": {"webSearchQueries": queries}}
            chunks = [{"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10}}]
            return total(logged(model, chunks, timestamp="2026-10-20T02:00:00Z"))["cost_usd"]

        return cost("a", "b", "b", "") - cost()

    assert (fee("gemini-2.5-flash"), fee("gemini-3.5-flash")) == pytest.approx((0.035, 0.028))


def test_tokens_that_are_only_in_the_total_are_geminis_thinking_or_else_incomplete(total):
    response = completion(prompt_tokens=20, completion_tokens=30, total_tokens=250)
    gemini, other = total(logged("gemini-3.5-flash", response)), total(logged("gpt-4o", response))
    assert (gemini["output_tokens"], "incomplete" in gemini) == (230, False)
    assert (other["output_tokens"], other["incomplete"]) == (30, True)


def test_an_unknown_field_with_tokens_makes_the_cost_incomplete(ctx):
    finished = ctx("count", "--total", stdin=logged("gpt-4o", completion(prompt_tokens=20, planning_tokens=900)))
    assert (finished.json["incomplete"], "planning_tokens" in finished.err) == (True, True)


def test_kimis_streamed_usage_is_inside_the_choice(total):
    usage = {"prompt_tokens": 900, "completion_tokens": 5, "cached_tokens": 512}
    chunks = [{"choices": [{"delta": assistant("Hello")}]}, {"choices": [{"delta": {}, "usage": usage}]}]
    counted = total(logged("kimi-k2.5", chunks))
    assert (counted["input_tokens"], counted["cached_tokens"]) == (900, 512)


def test_a_gateways_own_cache_hit_is_free(total):
    response = {"id": "c1", **completion(prompt_tokens=100_000)}
    counted = total(logged("gpt-4o", response), logged("gpt-4o", response, id="c1-hit", cache_hit=True))
    assert (counted["requests"], counted["cost_usd"]) == (2, 0.25)


@pytest.mark.parametrize(("stated", "differs"), [(0.251, False), (0.5, True), (0.1, True)])
def test_a_stated_cost_is_compared(ctx, stated, differs):
    finished = ctx("count", "--total", stdin=logged("gpt-4o", completion(prompt_tokens=100_000), response_cost=stated))
    assert (finished.json["cost_usd"], "the log states a cost" in finished.err) == (0.25, differs)


@pytest.mark.parametrize(
    ("model", "details", "sent", "dollars"),
    [
        ("claude-sonnet-4-6", {"input": 1000, "input_ephemeral_1h_input_tokens": 9000}, 10_000, 0.057),
        (
            "claude-sonnet-4-6",
            {"input": 1000, "cache_creation_input_tokens": 8000, "cache_creation_ephemeral_5m_input_tokens": 8000},
            9000,
            0.033,
        ),
        ("gpt-5.4", {"input": 1000, "input_priority": 1000}, 1000, 0.005),
    ],
)
def test_langfuses_keys(total, model, details, sent, dollars):
    call = {"id": "o", "traceId": "t", "type": "GENERATION", "model": model, "startTime": AT, "usageDetails": details}
    counted = total(call)
    assert (counted["input_tokens"], counted["cost_usd"]) == (sent, pytest.approx(dollars))


OPENAI = {"response": {"status_code": 200, "body": {"model": "gpt-4o", **completion(prompt_tokens=100_000)}}}
CLAUDE = assistant([text("Hello")], model="claude-sonnet-4-5", usage={"input_tokens": 100_000})
GEMINI = {"candidates": [{"content": turn("model", "Hello")}], "usageMetadata": {"promptTokenCount": 100_000}}


@pytest.mark.parametrize(
    ("line", "failure", "dollars"),
    [
        ({"custom_id": "a", **OPENAI}, {"custom_id": "b", "response": None, "error": {"code": "expired"}}, 0.125),
        ({"custom_id": "a", "result": {"message": CLAUDE}}, {"custom_id": "b", "result": {"type": "expired"}}, 0.15),
        ({"key": "a", "response": {"modelVersion": "gemini-2.5-flash", **GEMINI}}, {"key": "b", "error": {}}, 0.015),
    ],
)
def test_batch_results_cost_half_and_failures_nothing(total, line, failure, dollars):
    counted = total(failure, line)
    assert (counted["requests"], counted["cost_usd"]) == (1, pytest.approx(dollars))
