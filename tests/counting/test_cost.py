"""Recorded usage, prices, calibration and the prompt cache."""

import pytest

import ctxcli
from ctxcli.core.usage import Usage
from ctxcli.formats.usage import read_usage
from tests.builders import assistant, system, user


def billed(usage, model):
    return ctxcli.count([user("Hi"), assistant("Hello", usage=usage)], model=model)


def words(count):
    return " ".join(["word"] * count)


def turns_of(model, *, prompt=5000, pause=None, **options):
    """Three turns after a long system prompt, the last of them `pause` seconds after the second."""
    messages = [system(words(prompt))]
    for at in (0, 10, 10 + (pause or 10)):
        messages += [user(words(50), timestamp=1_750_000_000 + at), assistant("Fine.")]
    return ctxcli.count(messages, model=model, **options)["turns"]


@pytest.mark.parametrize(("sent", "dollars"), [(500, 0.000255), (15_000, 0.00243)])
def test_gpt_4o_mini_with_no_cache(sent, dollars):
    counted = ctxcli.count([user(words(sent - 7)), assistant(words(300))], model="gpt-4o-mini", cache="off")
    assert (counted["input_tokens"], counted["output_tokens"], counted["cost_usd"]) == (sent, 300, dollars)


@pytest.mark.parametrize(
    ("recorded", "buckets"),
    [
        (
            {"prompt_tokens": 900, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 768}},
            Usage(132, 768, output=50),
        ),
        (
            {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 700}},
            Usage(100, 100, 700),
        ),
        (
            {"input_tokens": 9, "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 30}},
            Usage(9, output=20, reasoning=30),
        ),
        (
            {
                "input_tokens": 4,
                "cache_read_input_tokens": 800,
                "cache_creation_input_tokens": 90,
                "cache_creation": {"ephemeral_1h_input_tokens": 60},
            },
            Usage(4, 800, 30, 60),
        ),
        ({"prompt_tokens": 900, "cache_read_input_tokens": 800}, Usage(100, 800)),
        (
            {"promptTokenCount": 900, "cachedContentTokenCount": 600, "thoughtsTokenCount": 7},
            Usage(300, 600, reasoning=7),
        ),
        ({"prompt_tokens": 900, "prompt_cache_hit_tokens": 256}, Usage(644, 256)),
        (
            {"promptTokenCount": 900, "candidatesTokenCount": 50, "thoughtsTokenCount": 30, "totalTokenCount": 950},
            Usage(900, output=20, reasoning=30),
        ),
        (
            {"promptTokenCount": 900, "candidatesTokenCount": 50, "thoughtsTokenCount": 30, "totalTokenCount": 980},
            Usage(900, output=50, reasoning=30),
        ),
        ({"output_tokens": 5}, None),
    ],
)
def test_usage_falls_into_buckets_that_do_not_overlap(recorded, buckets):
    assert read_usage(recorded) == buckets


def test_cached_tokens_are_billed_once_at_their_own_rate():
    counted = billed({"prompt_tokens": 100_000, "prompt_tokens_details": {"cached_tokens": 90_000}}, "gpt-4o")
    assert (counted["input_tokens"], counted["cached_tokens"]) == (100_000, 90_000)
    assert counted["cost_usd"] == pytest.approx((10_000 * 2.5 + 90_000 * 1.25) / 1e6)


def test_an_openai_cache_write_costs_a_quarter_more():
    written = billed({"input_tokens": 8000, "input_tokens_details": {"cache_write_tokens": 8000}}, "gpt-5.6-sol")
    assert written["cost_usd"] == pytest.approx(1.25 * billed({"input_tokens": 8000}, "gpt-5.6-sol")["cost_usd"])


def test_a_cache_write_takes_the_tier_of_the_whole_request():
    usage = {"input_tokens": 150_000, "cache_creation_input_tokens": 60_000, "output_tokens": 1000}
    assert billed(usage, "claude-sonnet-4-5")["cost_usd"] == pytest.approx((150 * 6 + 60 * 7.5 + 22.5) / 1000)


def test_the_long_context_rate_applies_to_all_of_a_request_past_the_threshold():
    def cost(plain, cached):
        usage = {"input_tokens": plain + cached, "input_tokens_details": {"cached_tokens": cached}}
        return billed(usage, "gpt-5.4")["cost_usd"]

    assert cost(100_000, 200_000) == pytest.approx(2 * 2 * cost(50_000, 100_000))


def test_what_the_log_does_not_show_is_hidden_and_outside_the_context():
    messages = [user("Hi"), assistant("Hello", usage={"prompt_tokens": 3008, "completion_tokens": 1})]
    counted, afresh = ctxcli.count(messages), ctxcli.count(messages, recount=True)
    assert (counted["hidden_tokens"], counted["context_tokens"]) == (3000, afresh["context_tokens"])
    assert (afresh["input_tokens"], afresh["turns"][0]["recorded"]) == (8, False)


def test_an_estimate_is_calibrated_to_the_growth_that_was_billed():
    messages = [message for _ in range(6) for message in (user(words(300)), assistant("Fine."))]
    plain = ctxcli.count(messages, model="claude-sonnet-4-5")
    for reply, turn in zip(messages[1:-2:2], plain["turns"], strict=False):
        reply["usage"] = {"input_tokens": 9000 + round(1.3 * turn["input_tokens"]), "output_tokens": 3}
    counted = ctxcli.count(messages, model="claude-sonnet-4-5")
    assert counted["hidden_tokens"] == pytest.approx(9000, abs=10)
    assert counted["turns"][-1]["input_tokens"] == pytest.approx(
        9000 + 1.3 * plain["turns"][-1]["input_tokens"], abs=10
    )


def test_openai_caches_by_itself_in_steps_of_128():
    first, second, _ = turns_of("gpt-4o")
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, first["input_tokens"] // 128 * 128)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("gpt-4o", {"prompt": 500}),
        ("gpt-4o", {"cache": "off"}),
        ("gpt-4o", {"pause": 7200}),
        ("claude-sonnet-4-5", {}),
        ("claude-sonnet-4-5", {"cache": "on", "pause": 400}),
        ("claude-haiku-4-5", {"cache": "on", "prompt": 2000}),
    ],
)
def test_no_hit_when_short_expired_or_not_asked_for(model, options):
    assert turns_of(model, **options)[-1]["cached_tokens"] == 0


def test_claude_pays_to_write_its_cache():
    first, second, _ = turns_of("claude-sonnet-4-5", cache="on")
    assert first["cache_write_tokens"] == first["input_tokens"] == second["cached_tokens"]
    assert first["cost_usd"] == pytest.approx((3.75 * first["input_tokens"] + 15 * first["output_tokens"]) / 1e6)
