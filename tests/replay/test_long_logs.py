"""Rows that are estimated from a sample of turns."""

import pytest

import ctxcli
from benchmarks.replay import made_up_chat
from tests.builders import calling, result, user
from tests.replay.logs import support_chat

FLAGS = ("-s", "tokens", "--max-tokens", 1300)


def test_per_turn_rows_of_a_long_log_are_estimated_and_say_so(ctx):
    chat = made_up_chat(400)
    sampled, exact = (
        ctx("replay", *FLAGS, "--json", *flag, stdin=chat).json["strategies"] for flag in ([], ["--exact"])
    )
    assert [row["sampled"] for row in sampled + exact] == [False, True, False, False, False, False]
    assert (sampled[0], sampled[2]) == (exact[0], exact[2])
    for name, margin in {"cost_usd": 0.02, "input_tokens": 0.02, "retention": 0.1, "user_kept": 0.1}.items():
        assert sampled[1][name] == pytest.approx(exact[1][name], rel=margin)
    assert "~: estimated from a sample of turns" in ctx("replay", *FLAGS, stdin=chat).out


def test_a_stable_row_that_recalls_is_estimated_closely():
    options = {"strategy": "relevance", "max_tokens": 900, "stable": True, "model": "claude-sonnet-4-5", "cache": "on"}
    sampled, exact = (ctxcli.replay(made_up_chat(240), **options, exact=way)["strategies"][1] for way in (False, True))
    assert sampled["sampled"]
    assert sampled["cost_usd"] == pytest.approx(exact["cost_usd"], rel=0.03)


def test_expectations_are_checked_at_turns_outside_the_sample(ctx, tmp_path):
    chat, wanted = made_up_chat(400), tmp_path / "wanted.csv"
    wanted.write_text("turn,text\n" + "".join(f"{turn},{chat[1]['content']}\n" for turn in range(300, 320)))
    row = ctx("replay", *FLAGS, "--no-stable", "--expect", wanted, "--json", stdin=chat).json["strategies"][1]
    assert (row["sampled"], row["expectations"], row["expectations_met"]) == (True, 20, 0)


def test_few_needed_facts_are_all_checked():
    chat = support_chat(turns=300)
    chat[401]["content"], chat[402]["content"] = "which order?", "it is XG20240987."
    row = ctxcli.replay(chat, strategy="tokens", max_tokens=500, stable=False)["strategies"][1]
    assert (row["sampled"], row["facts_needed"], row["facts_kept"]) == (True, 2, 0)


def test_a_row_that_costs_far_more_than_not_trimming_is_only_estimated():
    steps = [m for n in range(70) for m in (calling(f"c{n}"), result(f"c{n}", f"step {n}: " + "and more. " * 200))]
    options = {"strategy": "tokens", "max_tokens": 20_000, "model": "claude-sonnet-4-5", "cache": "on"}
    quick, exact = (ctxcli.replay([user("go"), *steps], **options, exact=way)["strategies"] for way in (False, True))
    assert [row["sampled"] for row in quick] == [False, True, False]
    assert quick[1]["cost_usd"] == pytest.approx(exact[1]["cost_usd"], rel=0.05)
    assert quick[2]["cost_usd"] == exact[2]["cost_usd"]


def test_listing_lost_facts_trims_every_turn():
    row = ctxcli.replay(made_up_chat(300), strategy="tokens", max_tokens=500, stable=False, lost=True)["strategies"][1]
    assert not row["sampled"]
    assert len(row["lost"]) == row["facts_needed"] - row["facts_kept"] > 0
