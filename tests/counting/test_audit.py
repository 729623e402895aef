"""Each kind of finding, on a log built to have it. The dollars are worked out here from the published rates."""

import re
import shlex
from pathlib import Path

import pytest

from ctxcli.audit import logs
from tests.builders import SAMPLES, assistant, calling, jsonl, result, system, user

START = 1_780_000_000
SONNET, HAIKU, GPT = "claude-sonnet-4-6", "claude-haiku-4-5", "gpt-4o"
PLAIN, READ, WRITE, LONG_WRITE = 3e-6, 0.3e-6, 3.75e-6, 6e-6  # Sonnet's, a token
GPT_PLAIN, GPT_READ = 2.5e-6, 1.25e-6


def words(count, word="word"):
    """One token each."""
    return " ".join([word] * count)


def claude(read=0, write=0, plain=0, long=0):
    usage = {"input_tokens": plain, "cache_read_input_tokens": read, "cache_creation_input_tokens": write + long}
    return usage | {"cache_creation": {"ephemeral_1h_input_tokens": long}, "output_tokens": 10}


def chat(*turns):
    """Each turn is its minute, its usage and perhaps its model."""
    messages = [system("Answer briefly.")]
    for number, (minute, usage, *model) in enumerate(turns):
        reply = assistant(f"Answer {number}.", timestamp=START + 60 * minute, usage=usage, model=(*model, SONNET)[0])
        messages += [user(f"Question {number}?"), reply]
    return messages


@pytest.fixture
def audit(ctx):
    def run(log, *flags):
        finished = ctx("audit", "--json", *flags, stdin=log)
        assert (finished.status, finished.err) == (0, "")
        return finished.json

    return run


def only(found, kind):
    assert [finding["kind"] for finding in found["findings"]] == [kind]
    return found["findings"][0]


def test_a_clean_log_has_no_finding(ctx, audit):
    log = chat((0, claude(write=20_000)), (1, claude(20_000, 500)), (5, claude(20_500, 500)))
    assert audit(log)["findings"] == []
    assert audit(log)["cost_usd"] == pytest.approx(21_000 * WRITE + 40_500 * READ + 30 * 15e-6)
    assert "nothing found" in ctx("audit", stdin=log).out


@pytest.mark.parametrize(("pauses", "pays"), [((20,), False), ((20, 40), True)])
def test_an_expired_cache_and_whether_a_longer_lifetime_pays(audit, pauses, pays):
    found = audit(chat((0, claude(write=50_000, plain=5)), *((at, claude(write=50_000 * 2)) for at in pauses)))
    finding, lost = only(found, "cache-expired"), 50_000 + 100_000 * (len(pauses) - 1)
    assert (finding["count"], finding["cost_usd"]) == (len(pauses), pytest.approx(lost * (WRITE - READ)))
    assert found["longer_lifetime"][0]["adds_usd"] == pytest.approx(100_000 * (LONG_WRITE - WRITE))
    saving = pytest.approx(lost * (WRITE - READ) - 100_000 * (LONG_WRITE - WRITE))
    assert [(one["saving_usd"], '"ttl": "1h"' in one["change"]) for one in found["changes"]] == [(saving, True)] * pays
    assert found["avoidable_usd"] == (saving if pays else 0)
    assert "idle for 20 min" in finding["examples"][0]["detail"]


def test_a_miss_within_the_lifetime_is_not_given_a_cause(audit):
    finding = only(audit(chat((0, claude(long=30_000)), (20, claude(4000, long=27_000)))), "cache-missed")
    assert finding["cost_usd"] == pytest.approx(26_000 * (LONG_WRITE - READ))


def test_a_log_that_is_silent_on_the_cache_shows_no_miss(audit, ctx):
    silent, stated = {"prompt_tokens": 12_800}, {"prompt_tokens": 12_800, "prompt_tokens_details": {"cached_tokens": 0}}
    done = ctx("audit", "--json", stdin=chat((0, silent, GPT), (1, silent, GPT)))
    assert done.json["findings"] == [] and "cache is simulated" in done.err
    finding = only(audit(chat((0, stated, GPT), (1, stated, GPT))), "cache-missed")
    assert finding["cost_usd"] == pytest.approx(12_800 * (GPT_PLAIN - GPT_READ))


def test_a_switch_of_model_is_priced_on_the_new_one(audit):
    finding = only(audit(chat((0, claude(write=30_000)), (1, claude(write=31_000), HAIKU))), "model-switched")
    assert finding["cost_usd"] == pytest.approx(30_000 * (1.25e-6 - 0.1e-6))


def test_caching_that_was_never_on(audit):
    found = audit(chat(*((minute, claude(plain=10_000 + 1000 * minute)) for minute in range(3))))
    assert only(found, "cache-unused")["cost_usd"] == pytest.approx(33_000 * PLAIN - 12_000 * WRITE - 21_000 * READ)


@pytest.mark.parametrize("minutes", [(0,), (0, 30, 60)])
def test_caching_is_not_urged_where_it_would_not_have_paid(audit, minutes):
    assert audit(chat(*((minute, claude(plain=10_000)) for minute in minutes)))["findings"] == []


def requests_log(prompts=("Be brief.",) * 2, tools=((), ()), first_question=("Question 0?",) * 2):
    """Two whole requests, the second of which reads nothing from the cache."""
    records, later = [], []
    for number, (prompt, names, question) in enumerate(zip(prompts, tools, first_question, strict=True)):
        request = {"model": GPT, "messages": [system(f"{words(40)} {prompt} {words(40)}"), user(question), *later]}
        request["tools"] = [{"type": "function", "function": {"name": name}} for name in names]
        reply = assistant(f"Answer {number}, which is long enough to be recognised.")
        response = {"choices": [{"message": reply}], "usage": {"prompt_tokens": 12_850 + 50 * number}}
        records.append({"session_id": "s", "request": request, "response": response, "timestamp": START + number})
        later = [reply, user("And then?")]
    return jsonl(records)


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        (requests_log(prompts=("It is 09:14:07.", "It is 09:14:52.")), ["system prompt:", "09:14:07", "09:14:52"]),
        (requests_log(tools=(("a", "b"), ("b", "a"))), ["tools: their order changed"]),
        (requests_log(first_question=("Ship to Oslo?", "Ship to Lima?")), ["message 2:", "Oslo", "Lima"]),
    ],
    ids=["clock", "tools", "message"],
)
def test_a_changed_prefix_is_named(audit, log, shown):
    finding = audit(log)["findings"][0]
    assert (finding["kind"], finding["cost_usd"]) == ("prefix-changed", pytest.approx(12_800 * (GPT_PLAIN - GPT_READ)))
    assert [part for part in shown if part not in finding["examples"][0]["detail"]] == []


def agent(*outputs, minutes=None):
    """A call for each output, then an answer. Each request reads all that the one before sent, unless it expired."""
    messages, sent, before = [user("Go.")], 5000, 0
    for number, output in enumerate([*outputs, None]):
        minute = minutes[number] if minutes else number
        read = 0 if minutes and minute - minutes[number - 1] > 5 else before
        log = {"timestamp": START + 60 * minute, "usage": claude(read, sent - read), "model": SONNET}
        if output is None:
            return [*messages, assistant("Done.", **log)]
        messages += [
            calling(f"c{number}", name="read", arguments={"path": "a.py"}, **log),
            result(f"c{number}", output),
        ]
        before, sent = sent, sent + 65 + round(1.07 * len(output.split()))  # as Claude frames and tokenizes it
    return None


def near(dollars):
    """The size of a result is an estimate."""
    return pytest.approx(dollars, rel=0.02)


def test_a_repeated_result_costs_its_write_and_every_later_read(audit):
    found = audit(agent(words(2000), words(2000), "ok", "ok"))
    assert only(found, "repeated-result")["cost_usd"] == near(2140 * (WRITE + 2 * READ))
    assert "read(a.py)" in found["findings"][0]["examples"][0]["detail"]
    (tool,) = found["tools"]
    assert (tool["name"], tool["calls"], tool["cost_usd"]) == ("read", 4, near(2140 * (2 * WRITE + 5 * READ)))


def test_results_that_differ_are_not_repeats(audit):
    assert audit(agent(words(2000), words(2000, "other"), "ok"))["findings"] == []


def test_a_large_result_costs_its_excess(audit):
    assert only(audit(agent(words(20_000), "ok")), "large-result")["cost_usd"] == near(16_400 * (WRITE + READ))


def test_no_dollar_is_in_two_findings(audit):
    found = audit(agent(words(20_000), words(20_000), "ok", minutes=(0, 1, 2, 200)))
    assert {finding["kind"]: finding["cost_usd"] for finding in found["findings"]} == {
        "cache-expired": pytest.approx((5000 + 2 * 21_465) * (WRITE - READ)),
        "repeated-result": near(21_400 * (WRITE + READ)),
        "large-result": near(16_400 * (WRITE + 2 * READ)),
    }
    assert found["tools"][0]["cost_usd"] == near(21_400 * (4 * WRITE + READ))


def test_a_tool_is_unused_only_if_no_conversation_calls_it(audit):
    tools = [{"type": "function", "function": {"name": name, "description": words(1000)}} for name in ("find", "book")]

    def talk(name):
        messages = [user("Go."), calling("c", name=name), result("c", "ok"), assistant("Done.")]
        return {"model": GPT, "tools": tools, "messages": messages}

    finding = only(audit(talk("find")), "unused-tools")
    assert (finding["count"], finding["cost_usd"]) == (1, pytest.approx(1000 * (GPT_PLAIN + GPT_READ), rel=0.05))
    assert finding["examples"][0]["detail"].startswith("book:")
    assert audit(jsonl([talk("find"), talk("book")]))["findings"] == []


def test_only_requests_in_the_span_are_audited(audit):
    log = chat((0, claude(write=10_000)), (100, claude(write=20_000)), (200, claude(write=30_000)))
    found = audit(log, "--since", START + 150 * 60)
    assert (found["requests"], only(found, "cache-expired")["cost_usd"]) == (1, pytest.approx(20_000 * (WRITE - READ)))


def test_an_unknown_price_finds_no_dollars(ctx):
    log = chat((0, claude(write=10_000), "house"), (100, claude(write=20_000), "house"))
    found = ctx("audit", "--json", stdin=log).json
    assert (found["cost_usd"], found["findings"]) == (None, [])
    assert "unknown" in ctx("audit", stdin=log).out


def test_the_report_is_one_screen_agrees_with_count_and_ends_with_a_command(ctx):
    path = SAMPLES / "coding-agent.jsonl"
    lines = ctx("audit", path, "--window", 50_000, "--html", "audit.html").out.splitlines()
    assert len(lines) <= 35
    assert lines[-1].endswith(f"ctx replay {path} --window 50000")
    assert ctx("audit", path, "--json").json["cost_usd"] == ctx("count", path, "--total").json["cost_usd"]
    assert "expired" in Path("audit.html").read_text("utf-8")


def test_text_from_the_log_stays_text(ctx):
    log = agent(words(2000), words(2000), "ok")
    for message in log[1:4:2]:
        message["tool_calls"][0]["function"]["name"] = "\x1b[2J[red]<script>"
    out = ctx("audit", "--html", "audit.html", stdin=log).out
    assert "\x1b" not in out
    assert "[red]<script>" in out
    assert "[red]<script>" not in Path("audit.html").read_text("utf-8")


def one_question_each(minutes, prompts=None, **more):
    """Conversations of one request, which send a prompt of 10,000 tokens uncached."""
    records = []
    for number, minute in enumerate(minutes):
        prompt = words(9000, prompts[number] if prompts else "word")
        request = {"model": SONNET, "system": prompt, "max_tokens": 9, "messages": [user(f"Q{number}")], **more}
        reply = {"type": "message", "role": "assistant", "content": f"A{number}", "usage": claude(plain=10_000)}
        records.append({"request": request, "response": reply, "timestamp": minute and START + 60 * minute})
    return jsonl(records)


def test_a_prompt_that_conversations_could_have_shared(audit):
    finding = only(audit(one_question_each((9, 1, 60, 5))), "cache-unused")  # two reads, and two writes
    assert finding["cost_usd"] == pytest.approx(10_000 * (4 * PLAIN - 2 * WRITE - 2 * READ), rel=0.005)
    assert finding["count"] == 4


@pytest.mark.parametrize("arguments", [[(1, 30, 60)], [(None, None)], [(1, 2), ("word", "other")]])
def test_a_prompt_is_not_shared_after_a_pause_or_with_another(audit, arguments):
    assert audit(one_question_each(*arguments))["findings"] == []


def test_an_unused_tool_in_a_shared_prompt_is_saved_once(audit):
    tools = [{"name": "lookup", "description": words(5000), "input_schema": {"type": "object"}}]
    found = {one["kind"]: one["cost_usd"] for one in audit(one_question_each(range(1, 5), tools=tools))["findings"]}
    rest = 10_000 - found["unused-tools"] / (4 * PLAIN)
    assert 6000 < rest < 7000
    assert found["cache-unused"] == pytest.approx(rest * (4 * PLAIN - WRITE - 3 * READ), rel=0.005)


def test_an_expired_cache_whose_start_changed_too(audit):
    log = requests_log(prompts=("It is 09:14.", "It is 10:14.")).replace(str(START + 1), str(START + 3600))
    finding = only(audit(log), "cache-expired")
    assert "the start changed too, in system prompt" in finding["examples"][0]["detail"]
    assert "cache-expired" not in [change["kind"] for change in audit(log)["changes"]]


def test_one_unpriced_request_does_not_hide_the_rest(ctx):
    log = chat((0, claude(write=50_000)), (90, claude(write=50_000)), (91, claude(plain=900), "own-model"))
    found, total = ctx("audit", "--json", stdin=log).json, ctx("count", "--total", stdin=log).json
    assert only(found, "cache-expired")["cost_usd"] == pytest.approx(50_000 * (WRITE - READ))
    for sums in (found, total, ctx("count", "--by", "user", "--json", stdin=log).json):
        assert (sums["cost_usd"], sums["priced_cost_usd"]) == (None, pytest.approx(100_000 * WRITE + 20 * 15e-6))


def test_the_suggested_command_reads_and_prices_the_logs_alike(ctx):
    Path("my log.jsonl").write_text(jsonl(chat((0, claude(plain=9000), "own"), (1, claude(plain=9900), "own"))))
    Path("own.toml").write_text("[models.own]\ninput_price = 1\noutput_price = 2\n")
    said = ctx("audit", "my log.jsonl", "--config", "own.toml", "--since", "2026-01").out
    _, *command = shlex.split(said.rpartition("of trimming: ")[2], comments=True)
    assert ctx(*command, "-s", "window", "--json").json["billed_usd"] == pytest.approx(18_940e-6)


def test_changes_come_largest_first_and_trimming_is_priced_as_replay_does(ctx):
    path = SAMPLES / "coding-agent.jsonl"
    found = ctx("audit", path, "--json").json
    savings = [change["saving_usd"] for change in found["changes"]]
    assert len(savings) > 1 and savings == sorted(savings, reverse=True) and savings[-1] > 0
    assert savings[0] <= found["avoidable_usd"] < sum(savings)
    (trim,) = (change for change in found["changes"] if change["kind"] == "trimming")
    logged, unlogged = (int(figure.replace(",", "")) for figure in re.findall(r"\d[\d,]+", trim["where"]))
    assert unlogged == pytest.approx(ctx("count", path, "--json").json["hidden_tokens"], rel=0.05)
    assert f"--max-tokens {logged + unlogged} --stable" in trim["change"]
    flags = "--max-tokens", logged, "--stable"
    none, row = ctx("replay", path, "-s", "auto", *flags, "--json").json["strategies"]
    assert trim["saving_usd"] == pytest.approx(none["cost_usd"] - row["net_cost_usd"])


def test_a_large_input_is_sampled_and_the_saving_scaled_up(ctx, audit, monkeypatch):
    def talk(number):
        turns = (pair for turn in range(8) for pair in (user(words(100, f"w{turn}")), assistant(f"{number} is it.")))
        return {"id": f"c{number}", "model": GPT, "messages": list(turns)}

    log = jsonl(map(talk, range(60)))
    exact = audit(log)["changes"][0]["saving_usd"]
    monkeypatch.setattr(logs, "MOST_REPLAYED", 30 * 8)
    assert audit(log)["changes"][0]["saving_usd"] == pytest.approx(exact, rel=0.02)
    assert "estimated from 30 conversations" in " ".join(ctx("audit", stdin=log).out.split())


def test_a_request_that_shrank_had_its_results_cleared(audit):
    log = agent(words(4000), words(4000, "other"), words(4000, "third"), "ok")
    log[-1]["usage"] = claude(5000, 5000)
    finding = only(audit(log), "results-cleared")
    assert "oldest tool results" in finding["examples"][0]["detail"]
    assert "results-cleared" not in [change["kind"] for change in audit(log)["changes"]]


def test_an_entry_that_outlives_a_miss_shows_a_second_cache(audit):
    log = chat((0, claude(write=20_000)), (1, claude(write=22_000)), (2, claude(20_000, 4000)))
    finding = only(audit(log), "cache-split")
    assert (finding["count"], finding["cost_usd"]) == (2, pytest.approx(22_000 * (WRITE - READ)))
    only(audit(chat((0, claude(write=20_000)), (1, claude(write=22_000)), (2, claude(22_000, 2000)))), "cache-missed")


def test_reasoning_that_the_model_drops_is_not_called_avoidable(audit):
    def openai(sent, cached, reasoning=0):
        details = {"prompt_tokens_details": {"cached_tokens": cached}, "completion_tokens": reasoning + 10}
        return {"prompt_tokens": sent, "completion_tokens_details": {"reasoning_tokens": reasoning}, **details}

    log = [*agent(words(4000)), user("Thanks."), assistant("Welcome.")]
    replies = [message for message in log if message["role"] == "assistant"]
    for reply, usage in zip(replies, [openai(5120, 0, 3000), openai(12_200, 5120), openai(9230, 5120)], strict=True):
        reply |= {"usage": usage, "model": "gpt-5", "timestamp": START}
    only(found := audit(log), "reasoning-dropped")
    assert "reasoning-dropped" not in [change["kind"] for change in found["changes"]]


@pytest.mark.parametrize(("model", "named"), [(SONNET, "cache_control"), ("gpt-5.6", "prompt_cache_options")])
def test_advice_is_for_the_provider_in_the_log(audit, model, named):
    turns = [(0, claude(plain=50_000), model), (1, claude(plain=50_100), model)]
    if model != SONNET:
        turns = [(45 * turn, claude(write=50_000), model) for turn in range(4)]
    (change,) = audit(chat(*turns))["changes"]
    assert re.findall(r"\w*cache_\w+", change["change"]) == [named] and change["where"] == model


def test_only_a_history_that_is_edited_turn_after_turn_calls_for_stable_cuts(ctx):
    def audit(log):  # it warns that the usage is silent on the cache
        return ctx("audit", "--json", stdin=log).json

    def log(edits):
        records, later = [], []
        for number in range(4):
            messages = [user(f"Summary {min(number, edits)}."), *later]
            reply = assistant(f"Answer {number}, which is long enough to be recognised.")
            response = {"choices": [{"message": reply}], "usage": {"prompt_tokens": 12_850 + 50 * number}}
            request = {"model": GPT, "messages": messages}
            records.append({"session_id": "s", "request": request, "response": response, "timestamp": START + number})
            later += [reply, user("And then?")]
        return jsonl(records)

    assert only(audit(log(1)), "prefix-changed") and audit(log(1))["changes"] == []
    assert "--stable" in audit(log(3))["changes"][0]["change"]


def test_the_report_names_conversations_by_title_and_uses_the_currency(ctx):
    Path("ctx.toml").write_text("[exchange]\nCNY = 7\n")
    turns = chat((0, claude(write=50_000)), (20, claude(write=50_000)))
    log = jsonl({"id": f"0b1c-{number}", "title": "Refund", "messages": turns} for number in range(2))
    out = ctx("audit", "--currency", "CNY", stdin=log).out
    assert "Refund · 2026-05-2" in out and "0b1c" not in out
    assert "¥" in out and "$" not in out
