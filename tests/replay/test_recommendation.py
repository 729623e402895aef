import tomllib

import pytest

from ctxcli.replaying.recommendation import recommend
from ctxcli.replaying.rows import Row
from tests.builders import jsonl
from tests.replay.logs import support_chat


def row(cost, kept, user=100, overflows=0, sent=50, refetch=0):
    figures = {"facts_needed": 100, "facts_kept": kept, "user_words": 100, "user_words_kept": user}
    figures |= {"requests": 10, "trimmed_requests": 5, "overflows": overflows, "input_tokens": sent}
    return Row("a", 100, cost_usd=cost, refetch_cost_usd=refetch, **figures)


def advice(*rows, overflows=0):
    none = Row(cost_usd=10, facts_needed=100, facts_kept=100, input_tokens=100, requests=10, overflows=overflows)
    return recommend([none, *rows])


def test_marks():
    found = advice(row(1, 60), row(2, 96), row(3, 95), row(11, 99), row(0.5, 100, overflows=1))
    assert (found.unbeaten, found.best, found.dearer) == ((0, 1, 2, 5), 2, (4,))


@pytest.mark.parametrize(
    ("rows", "best", "within_budget"),
    [
        ([row(1, 60), row(2, 80), row(3, 81)], 2, 2),
        ([row(None, 99, sent=70), row(1, 99, sent=80)], 1, 1),
        ([row(4, 96, refetch=2), row(5, 96)], 2, 2),
        ([row(4, 97, user=10), row(5, 96, user=80)], 2, 2),
        ([row(4, 97, user=10), row(8, 96, user=80)], 1, 1),  # keeping it costs much more
        ([row(9, 97, user=10)], None, 1),  # not trimming keeps it for a little more
        ([row(11, 100), row(12, 100)], None, 1),
        ([row(9, 100, refetch=2)], None, 1),
        ([row(10, 100)], None, 1),
        ([row(5, 20), row(11, 99)], None, 2),
        ([row(11, 99, user=10), row(12, 99, user=90)], None, 2),
    ],
)
def test_the_choice(rows, best, within_budget):
    found = advice(*rows)
    assert (found.best, found.within_budget) == (best, within_budget)


@pytest.mark.parametrize(
    ("one", "harmful"),
    [
        (row(10, 100), False),
        (row(9.95, 100), False),
        (row(5, 20), False),
        (row(10.1, 100), True),
        (row(9, 97, 10), True),
    ],
)
def test_a_row_that_is_not_worth_it_is_withheld_only_if_it_is_worse_than_none(one, harmful):
    assert (advice(one).best, advice(one).harmful) == (None, harmful)


def test_a_budget_that_everything_fits_still_names_a_row_for_scripts(ctx):
    flags, chat = ("-s", "tokens", "--max-tokens", 90_000), jsonl(support_chat())
    named = ctx("replay", *flags, "--json", stdin=chat).json["recommended"]
    assert (named["name"], named["worthwhile"]) == ("tokens", False)
    assert named["reason"].startswith("trimming is not worth it")
    tuned = ctx("tune", *flags, stdin=chat)
    assert tomllib.loads(tuned.out)["max_tokens"] == 90_000
    assert "trimming is not worth it here" in tuned.err


def test_a_dearer_row_is_recommended_when_the_window_forces_a_trim():
    assert advice(row(11, 99, user=10), row(12, 99, user=90), overflows=2).best == 2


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
