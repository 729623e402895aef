"""Rows against the bill of a made-up provider, which shares no code with replay's pricing."""

import csv
import json
from pathlib import Path

import pytest

import ctxcli
from benchmarks.replay import made_up_chat
from tests.builders import assistant, calling, jsonl, result, user
from tests.replay.logs import support_chat

HIDDEN, REASONING, MISSES = 6000, 150, {20, 33}
STABLE = {"strategy": "tokens", "max_tokens": 3000, "stable": True}
FLAGS = ("-s", "tokens", "--max-tokens", 3000, "--stable")


def run(steps=40):
    messages = [user("Fix the build.")]
    for n in range(steps):
        messages += [calling(f"c{n}"), result(f"c{n}", f"step {n}: " + "the compiler has more to say. " * 45)]
    return [*messages, assistant("done.")]


def usages(requests):
    """OpenAI's usage objects, with a prompt that the log lacks and a cache that sometimes misses."""

    def size(messages):
        return HIDDEN + (ctxcli.count(messages)["context_tokens"] if messages else 0)

    for number, (before, request) in enumerate(zip([None, *requests], requests, strict=False)):
        same = next(
            (n for n, (a, b) in enumerate(zip(before or (), request, strict=False)) if a != b), len(before or ())
        )
        cached = 0 if before is None or number in MISSES else size(request[:same]) // 128 * 128
        yield {
            "prompt_tokens": size(request),
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": REASONING + 20,
            "completion_tokens_details": {"reasoning_tokens": REASONING},
        }


def dollars(requests):
    total = 0
    for usage in usages(requests):
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        total += 2.5 * (usage["prompt_tokens"] - cached) + 1.25 * cached + 10 * usage["completion_tokens"]
    return total / 1e6


@pytest.fixture(scope="module")
def histories():
    messages = run()
    return [messages[:index] for index, message in enumerate(messages) if message["role"] == "assistant"]


@pytest.fixture(scope="module")
def recorded(histories):
    bills = usages(histories)
    return [{**m, "model": "gpt-4o", "usage": next(bills)} if m["role"] == "assistant" else m for m in run()]


def test_no_trimming_is_the_bill(histories, recorded):
    document, counted = ctxcli.replay(recorded, strategy="tokens", max_tokens=99_000), ctxcli.count(recorded)
    assert document["billed_usd"] == pytest.approx(dollars(histories))
    for row in document["strategies"]:
        assert row["cost_usd"] == row["net_cost_usd"] == pytest.approx(counted["cost_usd"])
        assert all(row[key] == counted[key] for key in ("input_tokens", "cached_tokens", "output_tokens"))


@pytest.mark.parametrize("stable", [True, False])
def test_a_row_is_what_the_provider_would_have_billed(histories, recorded, stable):
    options = STABLE | {"stable": stable}
    row = ctxcli.replay(recorded, **options)["strategies"][1]
    assert row["cost_usd"] == pytest.approx(dollars([ctxcli.trim(h, **options) for h in histories]), rel=0.01)


def test_an_agent_that_edits_its_history_is_priced_on_the_prefix_that_is_shared(ctx, histories):
    def cleared(history):
        old = (len(history) - 6) // 20 * 20
        return [{**m, "content": "[cleared]"} if m["role"] == "tool" and n < old else m for n, m in enumerate(history)]

    requests, replies = list(map(cleared, histories)), [m for m in run() if m["role"] == "assistant"]
    records = [
        {
            "request": {"model": "gpt-4o", "messages": request},
            "response": {"id": f"r{n}", "choices": [{"message": reply}], "usage": usage},
        }
        for n, (request, reply, usage) in enumerate(zip(requests, replies, usages(requests), strict=True))
    ]
    document = ctx("replay", *FLAGS, "--json", stdin=jsonl(records)).json
    none, row = document["strategies"]
    assert (document["conversations"], none["cost_usd"]) == (1, pytest.approx(dollars(requests)))
    assert row["cost_usd"] == pytest.approx(dollars([ctxcli.trim(r, **STABLE) for r in requests]), rel=0.01)
    assert 0 < row["stages"][-1]["messages_removed"] < len(run())


def test_a_request_that_was_billed_did_fit_the_window():
    messages = [user("go"), assistant("ok", model="gpt-4o", usage={"prompt_tokens": 150_000, "completion_tokens": 1})]
    rows = (ctxcli.replay(messages, **STABLE, **window)["strategies"][0] for window in ({}, {"window": 99_000}))
    assert [row["overflows"] for row in rows] == [0, 1]


def test_the_budget_for_live_requests_includes_the_prompt_that_the_log_lacks(ctx, recorded):
    advice = "6,000 tokens of prompt that the logs lack, so give ctx serve, ctx run or a Trimmer a budget of 9,000"
    assert advice in " ".join(ctx("replay", *FLAGS, stdin=recorded).out.split())
    assert "logs lack" not in ctx("replay", *FLAGS, stdin=run()).out


def test_a_tuned_file_fits_live_requests_with_the_prompt_that_the_log_lacks(ctx, recorded):
    Path("tuned.toml").write_text(tuned := ctx("tune", *FLAGS, stdin=recorded).out)
    assert "\nmax_tokens = 9000\n" in tuned
    live = [{"role": "system", "content": "rule " * (HIDDEN - 10)}, *run()[:-1]]
    assert HIDDEN < ctxcli.count(ctx("trim", "--config", "tuned.toml", stdin=live).json)["context_tokens"] <= 9000


def test_a_winner_that_trims_nothing_says_so(ctx):
    tuned = ctx("tune", "--max-tokens", 90_000, stdin=support_chat()).out
    assert "trims nothing" in tuned


def test_usage_that_is_silent_on_the_cache_is_priced_like_usage_that_states_it(ctx):
    def replayed(*keys):
        messages = run(19)
        bills = usages([messages[:at] for at, message in enumerate(messages) if message["role"] == "assistant"])
        kept = ({key: bill[key] for key in ("prompt_tokens", "completion_tokens", *keys)} for bill in bills)
        log = [{**m, "model": "gpt-4o", "usage": next(kept)} if m["role"] == "assistant" else m for m in messages]
        costs = [row["cost_usd"] for row in ctx("replay", *FLAGS, "--json", stdin=log).json["strategies"]]
        return costs, "simulated prompt cache" in " ".join(ctx("replay", *FLAGS, stdin=log).out.split())

    costs, is_simulated = replayed("prompt_tokens_details")
    assert replayed() == (pytest.approx(costs), True) and not is_simulated


@pytest.mark.parametrize("flags", [("replay",), ("replay", "--max-tokens", "auto"), ("tune",)])
def test_a_conversation_whose_unlogged_tokens_fill_the_window_does_not_stop_the_others(ctx, flags):
    reply = assistant("ok", model="gpt-4", usage={"prompt_tokens": 100_000, "completion_tokens": 1})
    full = {"messages": [user("go"), reply, user("again"), reply]}
    done = ctx(*flags, "-s", "auto", "--json", stdin=jsonl([full, support_chat()]))
    assert done.status == 0 and done.json


@pytest.mark.parametrize("command", ["replay", "tune"])
def test_a_doubt_about_the_bill_is_passed_on(ctx, recorded, command):
    plain = ("prompt_tokens", "completion_tokens")
    log = [{**m, "usage": {key: m["usage"][key] for key in plain}} if "usage" in m else m for m in recorded]
    warning = ctx("audit", stdin=log).err
    assert "cached" in warning and warning in ctx(command, *FLAGS, stdin=log).err


def test_csv_has_amounts_in_the_chosen_currency(ctx, recorded):
    Path("ctx.toml").write_text("[exchange]\nCNY = 7")
    none, _ = csv.DictReader(ctx("replay", *FLAGS, "--currency", "CNY", "--csv", stdin=recorded).out.splitlines())
    assert (none["currency"], float(none["amount"])) == ("CNY", pytest.approx(7 * float(none["cost_usd"])))


def test_recount_is_the_plain_simulation(ctx, histories, recorded):
    document, plain = ctx("replay", *FLAGS, "--recount", "--json", stdin=recorded).json, ctxcli.replay(run(), **STABLE)
    assert document["strategies"] == plain["strategies"]
    assert document["billed_usd"] == pytest.approx(dollars(histories))
    assert "billed_usd" not in plain
    assert "billed" in ctx("replay", *FLAGS, stdin=recorded).out.splitlines()[0]
    assert "billed" not in ctx("replay", *FLAGS, "--recount", stdin=recorded).out.splitlines()[0]


def test_another_cache_mode_than_the_recorded_one_is_simulated(recorded):
    assert {row["cached_tokens"] for row in ctxcli.replay(recorded, **STABLE, cache="off")["strategies"]} == {0}


def test_an_agent_pays_to_fetch_again_what_it_lacked_and_a_chat_does_not():
    found = "the key is in src/auth/keys.py. " + "and more. " * 500
    messages = [run()[0], calling("a"), result("a", found), *run()[1:-1]]
    messages.append(calling("z", arguments={"path": "src/auth/keys.py"}))
    row = ctxcli.replay(messages, **STABLE, cache="off")["strategies"][1]
    sent = ctxcli.count(ctxcli.trim(messages[:-1], **STABLE))["context_tokens"]
    assert row["net_cost_usd"] - row["cost_usd"] == pytest.approx((2.5 * (sent + 1510) + 10 * 100) / 1e6, rel=0.02)
    chat = ctxcli.replay(support_chat(), strategy="tokens", max_tokens=500, stable=True)["strategies"][1]
    assert (chat["retention"], chat["net_cost_usd"]) == (0, chat["cost_usd"])


def test_a_baseline_without_a_basis_is_compared_by_recounting(ctx, recorded):
    Path("run.jsonl").write_text(jsonl(recorded))
    ctx("replay", "run.jsonl", *FLAGS, "--recount", "--save", "base.json")
    saved = json.loads(Path("base.json").read_text())
    del saved["retention_measure"], saved["settings"]["recount"]
    Path("base.json").write_text(json.dumps(saved))
    done = ctx("replay", "run.jsonl", "--baseline", "base.json", "--json")
    assert (done.status, [row["cost_change"] for row in done.json["baseline"]["rows"]]) == (0, [0, 0])
    assert ctx("replay", "run.jsonl", "--baseline", "base.json", "--max-tokens", 9000).status == 1


def test_the_hidden_prompt_stays_where_the_client_removed_what_the_log_still_shows(recorded):
    def capped(usage):
        return {"prompt_tokens": min(usage["prompt_tokens"], HIDDEN + 2000), "completion_tokens": 1}

    log = [{**m, "usage": capped(m["usage"])} if "usage" in m else m for m in recorded]
    none, row = ctxcli.replay(log, **STABLE | {"max_tokens": 1000})["strategies"]
    assert HIDDEN * row["requests"] < row["input_tokens"] < none["input_tokens"]


def test_a_request_that_missed_the_cache_saves_no_more_than_what_is_cut():
    messages = []
    for written in (50_000, 100_000, 100_000):
        usage = {"input_tokens": 0, "cache_creation_input_tokens": written, "output_tokens": 1}
        messages += [user("and another thing. " * 5), assistant("ok", model="claude-sonnet-4-5", usage=usage)]
    none, row = ctxcli.replay(messages, strategy="tokens", max_tokens=70, stable=True)["strategies"]
    assert row["trimmed_requests"] and row["cached_tokens"] == 0
    assert row["cost_usd"] == pytest.approx(none["cost_usd"], rel=0.001)


def billed_by_breakpoints(requests, model):
    """Anthropic's cache: a prefix is stored where a request marks it, and read by any request that starts with it."""
    stored, read = set(), 0
    for request in requests:
        turns, prefixes = [], {}
        for turn in request["messages"]:
            parts = turn["content"] if isinstance(turn["content"], list) else [{"text": turn["content"]}]
            for part in parts:
                turns.append({"role": turn["role"], "content": part["text"]})
                prefixes[json.dumps(turns)] = "cache_control" in part
        if found := [prefix for prefix in prefixes if prefix in stored]:
            read += ctxcli.count(json.loads(found[-1]), model=model)["context_tokens"]
        stored.update(prefix for prefix, is_marked in prefixes.items() if is_marked)
    return read


@pytest.mark.parametrize("more", [{"strategy": "auto"}, {"strategy": "tokens", "pin": ["name=Priya"]}])
def test_the_cache_follows_the_breakpoints_that_a_trim_writes(more):
    def marked(messages):
        last = {"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "ephemeral"}}
        body = {"model": "claude-sonnet-4-5", "max_tokens": 100}
        return body | {"messages": [*messages[:-1], {**messages[-1], "content": [last]}]}

    chat = [{**m, "content": m["content"] + " and so on," * 30} for m in made_up_chat(50)[1:]]
    chat[0]["content"] += " and so on," * 400
    options = {"max_tokens": 8000, "stable": True, **more}
    requests = [ctxcli.trim(marked(chat[:end]), **options) for end in range(1, len(chat), 2)]
    row = ctxcli.replay(marked(chat), **options)["strategies"][1]
    assert row["trimmed_requests"] > 20
    assert row["cached_tokens"] == pytest.approx(billed_by_breakpoints(requests, "claude-sonnet-4-5"), rel=0.03)


def test_an_auto_budget_is_stable_and_cuts_where_trim_does(ctx):
    messages = run(90)
    messages = [{**m, "content": m["content"] * 3} if m["role"] == "tool" else m for m in messages]
    Path("run.jsonl").write_text(jsonl(messages))
    flags = ("run.jsonl", "-s", "auto", "-m", "claude-sonnet-4-5", "--cache", "on")
    document = ctx("replay", *flags, "--max-tokens", "auto", "--save", "base.json", "--json").json
    none, row = document["strategies"]
    assert (row["max_tokens"], row["stable"]) == ("auto", True) and row["cost_usd"] < none["cost_usd"]
    assert "--max-tokens auto" in document["recommended"]["command"]
    trim = ctxcli.Trimmer(max_tokens="auto", model="claude-sonnet-4-5").trim
    sent = [trim(messages[:index]) for index, message in enumerate(messages) if message["role"] == "assistant"]
    assert row["peak_tokens"] == max(ctxcli.count(one, model="claude-sonnet-4-5")["context_tokens"] for one in sent)
    assert ctx("replay", "run.jsonl", "--baseline", "base.json", "--details", "--html", "page.html").status == 0
    tuned = ctx("tune", *flags, "--max-tokens", "auto", "--min-retention", 0)
    assert 'max_tokens = "auto"' in tuned.out
