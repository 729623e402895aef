import tomllib

import pytest

from ctxcli.replaying.recommendation import Recommendation
from ctxcli.replaying.rows import Row
from tests.builders import jsonl
from tests.replay.logs import row_of, support_chat


def row(cost, kept, user=100, overflows=0, sent=50, refetch=0, **more):
    figures = {"facts_needed": 100, "facts_kept": kept, "user_words": 100, "user_words_kept": user}
    figures |= {"requests": 10, "trimmed_requests": 5, "overflows": overflows, "input_tokens": sent}
    return Row("a", 100, cost_usd=cost, refetch_cost_usd=refetch, **figures, **more)


def advice(*rows, **more):
    return Recommendation(
        [Row(cost_usd=10, facts_needed=100, facts_kept=100, input_tokens=100, requests=10, **more), *rows]
    )


def test_marks():
    found = advice(row(1, 60), row(2, 96), row(3, 95), row(11, 99), row(0.5, 100, overflows=1))
    assert (found.unbeaten, found.choice, found.dearer) == ([0, 1, 2, 5], 2, [4])


@pytest.mark.parametrize(
    ("rows", "choice", "worthwhile"),
    [
        ([row(1, 60), row(2, 80), row(3, 81)], 2, True),
        ([row(None, 99, sent=70), row(1, 99, sent=80)], 1, True),
        ([row(4, 96, refetch=2), row(5, 96)], 2, True),
        ([row(4, 97, user=10), row(5, 96, user=80)], 2, True),
        ([row(4, 97, user=10), row(8, 96, user=80)], 1, True),  # keeping it costs much more
        ([row(9, 97, user=10)], 1, False),  # not trimming keeps it for a little more
        ([row(11, 100), row(12, 100)], 1, False),
        ([row(9, 100, refetch=2)], 1, False),
        ([row(10, 100)], 1, False),
        ([row(5, 20), row(11, 99)], 2, False),
        ([row(1, 99, expectations=1), row(5, 90, expectations=1, expectations_met=1)], 2, True),
        ([row(1, 99, expectations=1)], 1, False),
    ],
)
def test_the_choice(rows, choice, worthwhile):
    found = advice(*rows)
    assert (found.choice, found.worthwhile) == (choice, worthwhile)


def test_an_agents_instructions_outweigh_a_saving_that_a_chats_questions_do_not():
    rows = row(6, 90, user=75), row(7.5, 90)
    assert (advice(*rows).choice, advice(*rows, acting_requests=9).choice) == (1, 2)


def test_the_runner_up_is_named_only_where_it_is_close_and_differs():
    assert advice(row(5, 96), row(5, 96), row(5.3, 97)).runner_up == 3
    assert advice(row(5, 96), row(6, 97)).runner_up is None
    assert advice(row(9.9, 100)).runner_up == 0


@pytest.mark.parametrize(
    ("one", "harmful"), [(row(10, 100), False), (row(5, 20), False), (row(10.1, 100), True), (row(9, 97, 10), True)]
)
def test_a_row_that_is_not_worth_it_is_withheld_only_if_it_is_worse_than_none(one, harmful):
    assert (advice(one).worthwhile, advice(one).harmful(one)) == (False, harmful)


def test_the_printed_rule_gives_the_scores(ctx):
    document = ctx("replay", "--json", stdin=support_chat()).json
    none, *rows = document["strategies"]
    assert "0.25% for each 1% of the user's words" in document["rule"]
    assert document["rule"] in " ".join(ctx("replay", stdin=support_chat()).out.split())
    for one in rows:
        score = one["net_cost_usd"] / none["cost_usd"] + (1 - one["retention"]) + 0.25 * (1 - one["user_kept"])
        assert one["score"] == pytest.approx(100 * score, abs=1e-3)
    chosen = row_of(document, document["recommended"]["name"], document["recommended"]["stable"])
    assert chosen["score"] == min(one["score"] for one in rows)


def test_each_model_has_its_own_figures_and_a_loss_on_one_is_said(ctx):
    logs = jsonl([{"model": model, "messages": support_chat(turns=90)} for model in ("gpt-4-turbo", "gpt-5")])
    flags = ("-s", "summary", "--max-tokens", 3000, "--no-stable")
    none, row = ctx("replay", *flags, "--json", stdin=logs).json["strategies"]
    changes = {
        a["model"]: b["cost_usd"] - a["cost_usd"] for a, b in zip(none["by_model"], row["by_model"], strict=True)
    }
    assert changes["gpt-4-turbo"] < 0 < changes["gpt-5"]
    assert sum(changes.values()) == pytest.approx(row["cost_usd"] - none["cost_usd"])
    shown = ctx("replay", *flags, stdin=logs).out
    assert "by model" in shown and "costs more than not trimming on gpt-5." in shown


def test_a_budget_that_everything_fits_still_names_a_row_for_scripts(ctx):
    flags, chat = ("-s", "tokens", "--max-tokens", 90_000), jsonl(support_chat())
    named = ctx("replay", *flags, "--json", stdin=chat).json["recommended"]
    assert (named["name"], named["worthwhile"]) == ("tokens", False)
    assert named["reason"].startswith("trimming is not worth it")
    tuned = ctx("tune", *flags, stdin=chat)
    assert tomllib.loads(tuned.out)["max_tokens"] == 90_000
    assert "trimming is not worth it here" in tuned.err


def test_a_dearer_row_is_recommended_when_the_window_forces_a_trim():
    found = advice(row(11, 99, user=10), row(12, 99, user=90), overflows=2)
    assert (found.choice, found.worthwhile) == (2, True)


def test_both_commands_say_when_nothing_is_worth_doing(ctx):
    flags, chat = ("-s", "tokens", "--max-tokens", 3000, "--no-stable", "-m", "gpt-5"), jsonl(support_chat(turns=90))
    document = ctx("replay", *flags, "--json", stdin=chat).json
    assert document["recommended"] is None
    assert document["not_recommended"]["within_budget"]["name"] == "tokens"
    assert ctx("replay", *flags, stdin=chat).out.startswith(
        "Trimming is not worth it at this budget: no strategy costs"
    )
    tuned = ctx("tune", *flags, "--min-retention", 0, stdin=chat)
    assert (tuned.status, tomllib.loads(tuned.out)) == (0, {})
    assert "trimming is not worth it here" in tuned.err
    assert "# max_tokens = 3000" in tuned.out
