"""Every unit, tier and seller is priced as genai-prices itself would, and what has no price is reported."""

import base64
import io
import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from pypdf import PdfWriter

import ctxcli
from ctxcli.core.transcript import Media
from ctxcli.core.usage import Usage
from ctxcli.formats.usage import read_usage
from ctxcli.pricing import Catalog, price_list
from ctxcli.pricing.families import family_of
from ctxcli.pricing.rates import period_at
from ctxcli.tokens.framing import media_tokens
from tests.builders import assistant, system, user

MOMENTS = [datetime(*day, tzinfo=UTC) for day in ((2025, 3, 1, 2), (2026, 9, 1, 20), (2026, 12, 20, 9))]
FEES = ("web_searches", "storage_searches", "audio_seconds", "input_text_messages")


def random_usage(rng, rates):
    """The same request in our terms and in theirs, whose figures include one another."""
    scale = rng.choice((1000, 200_000))
    plain, read, write, long, output, reasoning = (rng.randrange(40, scale) for _ in range(6))
    long *= "cache_write_1h_mtok" in rates
    write *= "cache_write_mtok" in rates
    units = {unit: rng.randrange(1, 9) for unit in (*FEES, "output_citation")}
    theirs = {unit: units[unit] for unit in FEES} | {"output_citation_tokens": units["output_citation"]}
    for medium in ("audio", "image", "video"):
        fresh, cached, written = (rng.randrange(9) for _ in range(3))
        units |= {f"input_{medium}": fresh, f"cache_{medium}_read": cached, f"output_{medium}": written}
        theirs |= {f"input_{medium}_tokens": fresh + cached, f"cache_{medium}_read_tokens": cached}
        theirs |= {f"output_{medium}_tokens": written}
    ours = Usage(plain, read, write, long, output, reasoning, units=tuple(units.items()))
    theirs |= {"input_tokens": ours.input_tokens, "cache_read_tokens": read, "cache_write_tokens": write + long}
    theirs |= {"cache_write_1h_tokens": long, "output_tokens": output + reasoning, "output_reasoning_tokens": reasoning}
    return ours, genai_prices.Usage(**theirs)


def test_every_model_costs_what_genai_prices_calculates():
    rng, compared, wrong = random.Random(1), 0, []
    for seller in providers:
        for model in seller.models:
            variants = {tuple(sorted(variant.when.items())) for variant in model.price_variants or ()}
            for terms in [(), *sorted(variants)]:
                periods = price_list._listing(seller, model, terms).periods
                # genai-prices applies rates for hours of the day even before the date of the rates that they vary.
                varied = (terms or isinstance(model.prices, list)) and not any(period.hours for period in periods)
                for moment in (MOMENTS if varied else MOMENTS[-1:]) if periods else ():
                    ours, theirs = random_usage(rng, {k for k, v in vars(model.get_prices(moment)).items() if v})
                    cost = period_at(periods, moment.timestamp()).tier(ours.input_tokens).cost(ours).total
                    price = model.calc_price(theirs, seller, genai_request_timestamp=moment, price_context=dict(terms))
                    compared += 1
                    if abs(cost - float(price.total_price)) > 1e-9:
                        wrong.append((seller.id, model.id, terms, moment.year, cost, price.total_price))
    assert wrong == []
    assert compared > 3000


def by_medium(**tokens):
    return [{"modality": medium.upper(), "tokenCount": count} for medium, count in tokens.items()]


@pytest.mark.parametrize(
    ("seller", "flavor", "model", "usage"),
    [
        (
            "google",
            "default",
            "gemini-2.5-flash",
            {
                "promptTokenCount": 9000,
                "cachedContentTokenCount": 4000,
                "candidatesTokenCount": 70,
                "promptTokensDetails": by_medium(text=3000, audio=5000, image=600, document=400),
                "cacheTokensDetails": by_medium(text=2500, audio=1500),
                "thoughtsTokenCount": 300,
            },
        ),
        (
            "google",
            "default",
            "gemini-2.5-flash-image",
            {"promptTokenCount": 20, "candidatesTokenCount": 1300, "candidatesTokensDetails": by_medium(image=1290)},
        ),
        (
            "openai",
            "realtime",
            "gpt-realtime",
            {
                "input_tokens": 900,
                "output_tokens": 400,
                "output_token_details": {"audio_tokens": 350},
                "input_token_details": {
                    "text_tokens": 300,
                    "audio_tokens": 500,
                    "image_tokens": 100,
                    "cached_tokens": 256,
                    "cached_tokens_details": {"text_tokens": 96, "audio_tokens": 128, "image_tokens": 32},
                },
            },
        ),
        (
            "anthropic",
            "default",
            "claude-sonnet-4-6",
            {"input_tokens": 700, "output_tokens": 90, "server_tool_use": {"web_search_requests": 3}},
        ),
        (
            "aws",
            "default",
            "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
            {
                "inputTokens": 5,
                "outputTokens": 9,
                "cacheReadInputTokens": 4000,
                "cacheWriteInputTokens": 3000,
                "cacheDetails": [{"ttl": "1h", "inputTokens": 2000}, {"ttl": "5m", "inputTokens": 1000}],
            },
        ),
        (
            "perplexity",
            "default",
            "perplexity/sonar-deep-research",
            {"prompt_tokens": 30, "completion_tokens": 900, "reasoning_tokens": 7000}
            | {"citation_tokens": 2000, "num_search_queries": 12},
        ),
    ],
)
def test_a_providers_usage_costs_what_genai_prices_reads_from_it(seller, flavor, model, usage):
    name = model.rpartition("/")[2]
    response = {"model": name, "modelVersion": name, "usage": usage, "usageMetadata": usage}
    theirs = genai_prices.extract_usage(response | {"response": response}, provider_id=seller, api_flavor=flavor).usage
    price = genai_prices.calc_price(theirs, name, provider_id=seller).total_price
    assert Catalog().model(model).cost(read_usage(usage)) == pytest.approx(float(price))


def exchange(model, usage, request=None, response=None, **record):
    reply = {"choices": [{"message": assistant("Yes.")}], "usage": usage, **(response or {})}
    return {
        "request": {"model": model, "messages": [user("Is it open?")], **(request or {})},
        "response": reply,
        **record,
    }


MILLION = {"prompt_tokens": 100_000, "completion_tokens": 0}  # costs a tenth of the rate for a million


@pytest.mark.parametrize(
    ("record", "rate"),
    [
        (exchange("gpt-5", MILLION, response={"service_tier": "priority"}), 2.5),
        (exchange("gpt-5", MILLION, request={"service_tier": "flex"}), 0.625),
        (exchange("gpt-5", MILLION, {"service_tier": "priority"}, {"service_tier": "default"}), 1.25),
        (exchange("gpt-5", MILLION, custom_id="row-1"), 0.625),
        (exchange("claude-sonnet-4-6", MILLION | {"service_tier": "batch"}), 1.5),
        (exchange("claude-opus-4-8", MILLION | {"speed": "fast", "inference_geo": "us"}), 11),
        (exchange("us.anthropic.claude-haiku-4-5-20251001-v1:0", MILLION), 1.1),
        (exchange("bedrock/global.anthropic.claude-haiku-4-5-20251001-v1:0", MILLION), 1),
        (exchange("deepseek/deepseek-r1:free", MILLION), 0),
        (exchange("ft:gpt-4o-mini-2024-07-18:shop::x1", MILLION), 0.3),
    ],
)
def test_tiers_regions_and_kinds_of_model(ctx, record, rate):
    finished = ctx("count", "--total", stdin=record)
    assert (finished.json["cost_usd"], finished.err) == (pytest.approx(rate / 10), "")


def test_a_fine_tuned_model_never_takes_its_bases_price(ctx):
    finished = ctx("count", "--json", stdin=exchange("ft:gpt-4.1-mini-2025-04-14:shop::x1", MILLION))
    assert (finished.json["cost_usd"], finished.json["window"]) == (None, 1_047_576)
    assert "--input-price" in finished.err


def test_a_hosted_search_has_its_fee(ctx):
    calls = [{"type": "web_search_call", "id": kind, "action": {"type": kind}} for kind in ("search", "open_page")]
    response = {"output": calls, "usage": {"input_tokens": 1000}}
    total = ctx("count", "--total", stdin={"request": {"model": "gpt-5", "input": "News?"}, "response": response}).json
    assert total["cost"] == {"input": 0.00125, "cache_read": 0, "cache_write": 0, "output": 0, "other": 0.01}


@pytest.mark.parametrize(
    ("extra", "named"),
    [({"video_frames": 40}, "usage.video_frames"), ({"service_tier": "scale"}, "service_tier scale")],
)
def test_what_has_no_price_is_reported_once(ctx, extra, named):
    finished = ctx("count", "--total", "-m", "gpt-5", stdin=[user("Hi"), assistant("Yes", usage=MILLION | extra)] * 2)
    assert (finished.json["cost_usd"], finished.err.count(named)) == (0.25, 1)


def test_iterations_are_billed_on_their_own_models_and_the_last_is_the_context(ctx):
    passes = [
        {"type": "compaction", "input_tokens": 90_000, "output_tokens": 2000},
        {"type": "message", "input_tokens": 4000, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-opus-4-7", "input_tokens": 5000, "output_tokens": 1000},
        {"type": "message", "input_tokens": 6000, "output_tokens": 90},
    ]
    record = exchange("claude-sonnet-4-6", {"input_tokens": 10_000, "output_tokens": 100, "iterations": passes})
    rows = ctx("count", "--by", "model", "--json", stdin=record).lines
    assert [(row["model"], row["requests"], row["cost_usd"]) for row in rows] == [
        ("claude-sonnet-4-6", 1, pytest.approx(0.3 + 0.0315)),
        ("claude-opus-4-7", 0, pytest.approx(0.025 + 0.025)),
    ]
    assert ctx("count", "--fail-over", 6000, stdin=record).status == 0


def test_langchain_counts_writes_by_lifetime_within_its_input():
    details = {
        "cache_read": 300,
        "cache_creation": 0,
        "ephemeral_5m_input_tokens": 200,
        "ephemeral_1h_input_tokens": 400,
    }
    assert read_usage({"input_tokens": 1000, "input_token_details": details}) == Usage(100, 300, 200, 400)
    assert read_usage({"input_tokens": 1000, "input_token_details": {"flex_cache_read": 300}}) == Usage(700, 300)


def cached_after(minutes, model, mark=None, **settings):
    prompt = system([{"type": "text", "text": "rule " * 3000, **(mark or {})}])
    first, second = (user("word " * 2000, timestamp=1_790_000_000 + at * 60) for at in (0, minutes))
    record = {"model": model, "messages": [prompt, first, assistant("Yes."), second, assistant("No.")], **settings}
    return round(ctxcli.count(record)["turns"][1]["cached_tokens"], -3)


def test_the_simulated_cache_follows_the_requests_settings():
    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    assert (cached_after(90, "gpt-5.1", prompt_cache_retention="in_memory"), cached_after(90, "gpt-5.1")) == (0, 5000)
    assert (cached_after(1, "gpt-5.6"), cached_after(1, "gpt-5.6", **explicit)) == (5000, 0)
    assert (
        cached_after(90, "gpt-5.6", {"prompt_cache_breakpoint": {"mode": "explicit", "ttl": "12h"}}, **explicit) == 3000
    )
    assert cached_after(1, "claude-sonnet-4-6", {"cache_control": {"type": "ephemeral"}}) == 3000
    assert cached_after(1, "claude-sonnet-4-6", cache_control={"type": "ephemeral"}) == 5000


def test_a_pdf_counts_by_its_pages():
    def tokens(pages):
        writer, stream = PdfWriter(), io.BytesIO()
        for _ in range(pages):
            writer.add_blank_page(612, 792)
        writer.write(stream)
        data = f"data:application/pdf;base64,{base64.b64encode(stream.getvalue()).decode()}"
        part = {"type": "file", "file": {"filename": "terms.pdf", "file_data": data}}
        return ctxcli.count([user([part])], model="gemini-2.5-flash")["context_tokens"]

    assert tokens(12) - tokens(2) == 10 * 258


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-6-astra", (1024, 1024), "high", 1229),
        ("gpt-5.6-sol", (3840, 2160), None, 9792),
        ("gpt-5.5", (2048, 2048), "high", 3000),
        ("gpt-5.5", (2048, 2048), "low", 308),
        ("gpt-5.4", (2048, 2048), None, 3000),
        ("gpt-5.4", (2048, 2048), "low", 4916),
    ],
)
def test_images_on_the_newest_gpt_models(model, size, detail, tokens):
    assert media_tokens(family_of(model), Media("image", *size, detail)) == tokens


@pytest.mark.parametrize("name", ["gpt-5-chat-latest", "gpt-5.1-chat-latest", "azure/gpt-5.2-chat"])
def test_chat_models_have_a_smaller_window(name):
    assert Catalog().model(name).max_input == 128_000


@pytest.mark.parametrize("field", ["context_storage_tokens", "billed_items", "runtimeSeconds"])
def test_a_field_is_not_free_for_holding_the_letters_of_one_that_is(field):
    usage = read_usage({"prompt_tokens": 9, field: 4, "latencyMs": 80, "prompt_tokens_details": {"text_tokens": 9}})
    assert usage.units == ((f"usage.{field}", 4),)


@pytest.mark.parametrize(
    ("details", "rate"), [({}, 6), ({"cache_creation": {"ephemeral_5m_input_tokens": 1000}}, 3.75)]
)
def test_a_write_whose_usage_names_no_lifetime_has_the_requests(ctx, details, rate):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 0, **details}
    record = exchange("claude-sonnet-4-6", usage, {"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    assert ctx("count", "--total", stdin=record).json["cost_usd"] == pytest.approx(rate / 1000)
