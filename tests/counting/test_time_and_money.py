"""Time zones, currencies, prices that depend on the hour or the size, and whom the price flags are for."""

import time
from pathlib import Path

import pytest

import ctxcli
from ctxcli.core.zones import in_zones
from ctxcli.formats.timestamps import read_timestamp
from tests.builders import SAMPLES, assistant, jsonl, user

YUAN = '[exchange]\nCNY = 7.0\n[models.house]\ncurrency = "CNY"\ninput_price = 7\noutput_price = 14\n'


def chat(model, at=None, sent=1_000_000, **usage):
    reply = assistant("Hello", timestamp=at, usage={"prompt_tokens": sent, "completion_tokens": 0, **usage})
    return {"model": model, "messages": [user("Hi", timestamp=at), reply]}


def cost(*arguments, **usage):
    return ctxcli.count(chat(*arguments, **usage))["cost_usd"]


@pytest.mark.parametrize(
    "spelling",
    [
        *("2025-01-31 21:30:05", "2025/1/31 21:30:05", "1/31/2025 9:30:05 PM", "31/01/2025 21:30:05", "20250131213005"),
        *("2025年1月31日 21时30分05秒", "2025/1/31 下午9:30:05", "31-Jan-2025 21:30:05", "2025.1.31 21:30:05,000"),
        *("Fri Jan 31 2025 21:30:05 GMT+0800 (中国标准时间)", "2025/01/31 13:30:05 UTC", "31 Jan 2025 08:30:05 EST"),
        "2025/1/31 19:00:05 +05:30",
    ],
)
def test_spellings_of_one_moment_in_a_log_from_shanghai(spelling):
    with in_zones("Asia/Shanghai"):
        assert read_timestamp(spelling) == 1738330205


@pytest.mark.parametrize(
    ("spelling", "reason"),
    [
        ("1/2/2025", "day or the month"),
        ("25/1/2 09:30", "the year, the day"),
        ("2025-01-31 09:30 CST", "several zones"),
        *((text, "not a date") for text in ("09:30", "Monday", "Jan 31", "2025-02-30", "2025/1/31 9:30 +99:00")),
    ],
)
def test_a_time_is_never_guessed(spelling, reason):
    with pytest.raises(ValueError, match=reason):
        read_timestamp(spelling)


@pytest.mark.parametrize(
    ("flags", "day"),
    [
        (["--timezone", "Asia/Shanghai"], "2026-12-01"),
        (["--timezone", "Asia/Shanghai", "--log-timezone", "UTC"], "2026-12-02"),
        (["--log-timezone=-08:00", "--timezone", "UTC"], "2026-12-02"),
    ],
)
def test_a_time_with_no_zone_falls_on_the_day_that_it_names(ctx, flags, day):
    assert ctx("count", "--by", "day", "--json", *flags, stdin=chat("gpt-4o", "2026-12-01 23:30")).json["day"] == day


def test_with_no_flag_that_zone_is_the_machines(ctx, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST-8")
        time.tzset()
        turn = ctx("count", "--json", stdin=chat("gpt-4o", "2026-12-01 23:30")).json["turns"][0]
    time.tzset()
    assert turn["timestamp"] == "2026-12-01T15:30:00Z"


def test_yuan_and_dollars_are_added_at_the_users_rate(ctx):
    Path("ctx.toml").write_text(YUAN)
    log = jsonl([chat("house"), chat("gpt-4o")])
    assert "amount" not in ctx("count", "--total", stdin=log).json
    total = ctx("count", "--total", "--currency", "cny", stdin=log).json
    assert (total["cost_usd"], total["currency"], total["amount"]) == (3.5, "CNY", 24.5)
    rows = ctx("count", "--by", "model", "--csv", "--currency", "CNY", stdin=log).out.splitlines()
    assert [row.split(",")[-2:] for row in rows] == [["currency", "amount"], ["CNY", "17.5"], ["CNY", "7"]]


@pytest.mark.parametrize(
    "command", ["count", "count --by model", "audit", "replay --max-tokens 4500 -s auto", "models o3"]
)
def test_no_report_in_another_currency_shows_dollars(ctx, command):
    Path("ctx.toml").write_text('currency = "CNY"\n' + YUAN)
    finished = ctx(*command.split(), stdin=(SAMPLES / "coding-agent.jsonl").read_bytes())
    assert "¥" in finished.out and "$" not in finished.out


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('currency = "EUR"', "no exchange rate for EUR"),
        ('[models.house]\ncurrency = "CNY"', "no exchange rate for CNY"),
        ('currency = "CNY"\n[exchange]\nCNY = 0', "that one dollar buys"),
        ('currency = "yuan"', "three letters"),
    ],
)
def test_a_currency_needs_a_rate(ctx, settings, said):
    Path("ctx.toml").write_text(settings)
    finished = ctx("count", stdin=chat("gpt-4o"))
    assert finished.status == 2 and said in finished.err


@pytest.mark.parametrize(
    ("model", "at", "dollars"),
    [
        ("deepseek-v4-pro", "2026-12-25T10:00+08:00", 1.32),
        ("deepseek-v4-pro", "2026-12-25T13:00+08:00", 0.66),
        ("deepseek-v4-pro", "2026-12-26T10:00+08:00", 0.66),  # a Saturday
        ("deepseek-v4-pro", "2026-10-01T10:00+08:00", 0.66),  # National Day
        ("deepseek-v4-pro", "2026-08-22T10:00+08:00", 1.32),  # the last Saturday with peak hours
        ("deepseek-v4-pro", "2026-08-14T10:00+08:00", 0.435),
        ("deepseek-v4-flash", "2026-09-01T10:00+08:00", 0.44),
        ("deepseek-chat", "2026-12-25T10:00+08:00", 0.3),
        ("deepseek-chat", "2026-12-25T20:00+08:00", 0.15),
        ("deepseek-chat", "2026-01-05T03:00+08:00", 0.28),
    ],
)
def test_deepseek_is_dearer_in_beijings_working_hours(model, at, dollars):
    assert cost(model, at) == dollars


@pytest.mark.parametrize(("sent", "rate"), [(32_000, 1), (32_001, 1.8), (300_000, 6)])
@pytest.mark.parametrize("model", ["qwen3-coder-plus", "dashscope/qwen3-coder-plus-2025-07-22"])
def test_qwen_has_alibabas_steps(model, sent, rate):
    assert cost(model, sent=sent) == pytest.approx(sent * rate / 1e6)


def test_qwen_reads_its_automatic_cache_at_a_fifth_and_a_marked_one_at_a_tenth():
    automatic = cost("qwen-plus", sent=100_000, prompt_tokens_details={"cached_tokens": 50_000})
    marked = cost(
        "qwen-plus", sent=100_000, prompt_tokens_details={"cached_tokens": 50_000, "cache_write_tokens": 50_000}
    )
    assert (automatic, marked) == pytest.approx((0.02 * 1.2, 0.02 * 1.35))
    assert cost("openrouter/qwen/qwen3-coder-plus", sent=300_000) != pytest.approx(1.8)


@pytest.mark.parametrize(
    "model",
    ["ollama/deepseek-r1:7b", "deepseek-r1:7b", "qwen3-32b:latest", "hosted_vllm/Qwen/Qwen3-32B", "/m/qwen3-32b"],
)
def test_a_local_model_has_no_sellers_price(model):
    assert cost(model) is None
    assert ctxcli.count(chat(model), input_price=0, output_price=0)["cost_usd"] == 0


@pytest.mark.parametrize(("models", "dollars"), [(["gpt-4o", "house"], 2.6), (["gpt-4o"], 0.1)])
@pytest.mark.parametrize("command", [["count", "--total"], ["audit", "--json"]])
def test_price_flags_are_for_the_unknown_models_if_there_are_any(ctx, command, models, dollars):
    finished = ctx(*command, "--input-price", 0.1, "--output-price", 0.1, stdin=jsonl(map(chat, models)))
    assert finished.json["cost_usd"] == pytest.approx(dollars)


def test_replay_has_the_same_prices_and_currency_as_count(ctx):
    Path("ctx.toml").write_text('currency = "CNY"\n[exchange]\nCNY = 7.0')
    chats = [chat("gpt-4o"), chat("house")]
    flags = ("--max-tokens", 500, "--input-price", 0.1, "--output-price", 0.1)
    printed = ctx("replay", "--json", *flags, stdin=jsonl(chats)).json
    for result in (printed, ctxcli.replay(chats, max_tokens=500, input_price=0.1, output_price=0.1)):
        untrimmed = result["strategies"][0]
        assert (untrimmed["cost_usd"], untrimmed["amount"]) == pytest.approx((2.6, 18.2))


def test_also_within_one_conversation_from_python():
    messages = [{**message, "model": name} for name in ("gpt-4o", "house") for message in chat(name)["messages"]]
    assert ctxcli.count(messages, input_price=0.1, output_price=0.1)["cost_usd"] == pytest.approx(2.6)


@pytest.mark.parametrize(
    "command", ["count", "count --by day", "count --total", "count --by day --json", "audit", "audit --json"]
)
def test_every_report_says_that_the_model_is_assumed(ctx, command):
    assumed, named = (ctx(*command.split(), stdin=chat(model)).out for model in (None, "gpt-4o"))
    assert "assumed" in assumed.replace('assumed":false', "") and "assumed" not in named.replace('assumed":false', "")
