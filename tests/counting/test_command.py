"""`ctx count` and `ctx models`, as a user sees them."""

import csv
import io
from pathlib import Path

import pytest

from tests.builders import SAMPLES, assistant, calling, jsonl, result, system, user


def chat(turns, words=10):
    return [message for n in range(turns) for message in (user(f"Question {n}" + " word" * words), assistant("Yes."))]


def test_json_has_the_contracts_fields_and_its_sums_add_up(ctx):
    counted = ctx("count", SAMPLES / "support-en.jsonl", "--json").json
    assert {"id", "model", "exact", "context_tokens", "hidden_tokens"} <= set(counted)
    assert [turn["turn"] for turn in counted["turns"]] == list(range(1, len(counted["turns"]) + 1))
    for key in ("input_tokens", "cached_tokens", "output_tokens", "cost_usd"):
        assert counted[key] == pytest.approx(sum(turn[key] for turn in counted["turns"]))
    assert sum(counted["tokens_by_role"].values()) == counted["context_tokens"]


def test_total_is_the_sum_of_the_conversations(ctx):
    logs = sorted(SAMPLES.glob("*.jsonl"))
    each, total = ctx("count", *logs, "--json").lines, ctx("count", *logs, "--total").json
    assert total["conversations"] == len(logs)
    for key in ("input_tokens", "cached_tokens", "output_tokens", "cost_usd"):
        assert total[key] == pytest.approx(sum(one[key] for one in each))


def test_csv_has_a_row_a_turn_and_no_formula(ctx):
    rows = list(csv.DictReader(io.StringIO(ctx("count", "--csv", stdin={"id": "=1+1", "messages": chat(3)}).out)))
    assert [row["turn"] for row in rows] == ["1", "2", "3"]
    assert rows[0]["id"] == "'=1+1"


def test_the_table_ends_with_a_verdict(ctx):
    shown = ctx("count", "--window", 100, stdin=chat(8)).out
    assert "gpt-4o (assumed" in shown
    assert "overflowed the 100-token window at turn 5" in shown
    assert all(word in shown for word in ("Growth", "Resent", "Cumulative cost", "By role", "Largest"))
    assert "will overflow at turn 44" in ctx("count", "--window", 1000, stdin=chat(8)).out


def test_500_turns_and_100_conversations_each_fit_a_screen_or_two(ctx):
    assert len(ctx("count", stdin=chat(500)).out.splitlines()) < 60
    overview = ctx("count", stdin=jsonl({"id": f"chat-{n}", "messages": chat(n + 1)} for n in range(100))).out
    assert len(overview.splitlines()) < 40
    assert overview.index("chat-99") < overview.index("chat-98")


def test_text_from_a_log_is_neither_markup_nor_an_escape(ctx):
    shown = ctx(
        "count", stdin={"id": "\x1b[2J", "messages": [user("[bold]big[/] \x1b]0;x\x07"), assistant("Yes.")]}
    ).out
    assert "[bold]big[/]" in shown
    assert not {"\x1b", "\x07"} & set(shown)


def test_latency_is_shown_where_it_is_recorded(ctx):
    messages = [user("Hi"), assistant("Hello", latency_ms=1500)]
    assert ctx("count", "--json", stdin=messages).json["turns"][0]["latency_seconds"] == 1.5
    assert "1.5" in ctx("count", stdin=messages).out


@pytest.mark.parametrize(("margin", "status"), [(0, 0), (-1, 1)])
def test_fail_over(ctx, margin, status):
    size = ctx("count", "--json", stdin=chat(3)).json["context_tokens"]
    finished = ctx("count", "--total", "--fail-over", size + margin, stdin=chat(3))
    assert (finished.status, finished.json["conversations"]) == (status, 1)


def test_a_broken_pair_is_a_warning(ctx):
    finished = ctx("count", "--json", stdin=jsonl([user("Hi"), result("lost", "7"), calling("a"), user("Well?")]))
    assert finished.status == 0
    assert ":2: the tool result (lost) has no call" in finished.err
    assert ":3: the call to lookup (a) has no result" in finished.err


def test_several_models_give_a_line_each(ctx):
    lines = ctx("count", "--json", "-m", "gpt-4o", "-m", "gpt-4o-mini", stdin=chat(2)).lines
    assert [line["model"] for line in lines] == ["gpt-4o", "gpt-4o-mini"]
    assert lines[0]["cost_usd"] > 10 * lines[1]["cost_usd"]


def test_an_unknown_model_is_counted_and_its_cost_is_unknown(ctx):
    finished = ctx("count", "--json", "-m", "gtp-4o", stdin=chat(2))
    assert (finished.status, finished.json["cost_usd"]) == (0, None)
    assert finished.json["input_tokens"] > 0
    assert "Did you mean gpt-4o" in finished.err
    assert '[models."gtp-4o"]' in finished.err
    assert "$0" not in ctx("count", "-m", "gtp-4o", stdin=chat(2)).out


@pytest.mark.parametrize("name", ["GPT-4o", "openai/gpt-4o", "gpt-4o-2024-08-06", "azure/gpt-4o"])
def test_a_model_is_known_however_it_is_spelled(ctx, name):
    assert ctx("count", "--json", "-m", name, stdin=chat(2)).json["cost_usd"] == pytest.approx(
        ctx("count", "--json", "-m", "gpt-4o", stdin=chat(2)).json["cost_usd"]
    )


def test_flags_beat_variables_which_beat_the_file(ctx, monkeypatch):
    def model(*flags):
        return ctx("count", "--json", *flags, stdin={"model": "o3", "messages": chat(1)}).json["model"]

    assert model() == "o3"
    Path("ctx.toml").write_text('model = "gpt-4.1"')
    assert model() == "gpt-4.1"
    monkeypatch.setenv("CTX_MODEL", "gpt-5")
    assert (model(), model("-m", "gpt-4o")) == ("gpt-5", "gpt-4o")


def test_a_model_can_be_defined_or_overridden(ctx):
    Path("ctx.toml").write_text(
        "[models.mine]\nwindow = 900\ninput_price = 2\noutput_price = 6\n[models.gpt-4o]\noutput_price = 0"
    )
    mine, changed = ctx("count", "--json", "-m", "mine", "-m", "gpt-4o", stdin=chat(2)).lines
    assert mine["window"] == 900
    assert mine["cost_usd"] == pytest.approx((2 * mine["input_tokens"] + 6 * mine["output_tokens"]) / 1e6)
    assert changed["cost_usd"] == pytest.approx(2.5 * changed["input_tokens"] / 1e6)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("[models.mine]\nwindwo = 9", "Did you mean 'window'"),
        ("[models.mine]\ninput_price = -1", "price per million"),
        ("[models.qwen2.5]\nwindow = 9", "Quote a name"),
    ],
)
def test_a_mistake_in_a_model_table_is_named(ctx, table, cause):
    Path("ctx.toml").write_text(table)
    failed = ctx("count", stdin=chat(1))
    assert failed.status == 2
    assert cause in failed.err


@pytest.mark.parametrize("content", ["", "[1, 2]", '{"version": 1}', '{"version": [], "models": {"gpt-4.1": 5}}'])
def test_a_damaged_price_cache_is_replaced(ctx, content):
    from ctxcli.pricing.listing import listing_of

    Path("cache/ctx").mkdir(parents=True)
    Path("cache/ctx/prices.json").write_text(content)
    listing_of.cache_clear()
    fresh = ctx("models", "gpt-4.1", "--json").json
    listing_of.cache_clear()
    assert ctx("models", "gpt-4.1", "--json").json == fresh
    assert "gpt-4.1" in Path("cache/ctx/prices.json").read_text()


def test_models_shows_limits_prices_and_their_date(ctx):
    shown = ctx("models", "gpt-5").out
    assert all(text in shown for text in ("400,000", "272,000", "$1.25", "genai-prices", "as of 20"))


def test_models_lists_those_that_fit_a_log_cheapest_first(ctx):
    messages = [system("word " * 150_000), *chat(1)]
    fitting = ctx("models", "-", "--max-cost", 0.1, "--json", stdin=messages).lines
    costs = [line["cost_per_request_usd"] for line in fitting]
    assert len(costs) > 3
    assert costs == sorted(costs)
    assert all(line["window"] > 150_000 and line["cost_per_request_usd"] <= 0.1 for line in fitting)
    assert ctx("models", "-", "gpt-5", "--max-cost", 0.1, stdin=messages).status == 1
