"""`ctx count --by`, and the flags that select a time."""

import csv
import time
from pathlib import Path

import pytest

from tests.builders import assistant, jsonl, user


def talk(id, who, *times, model="claude-sonnet-4-6"):
    """Each request costs $0.003 new input, $0.003 reads, $0.0075 writes and $0.015 output."""
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000}
    replies = (assistant("Yes.", timestamp=at, usage=usage | {"output_tokens": 1000}) for at in times)
    return {"id": id, "user": who, "model": model, "messages": [m for reply in replies for m in (user("Now?"), reply)]}


LOG = jsonl(
    [
        talk("a", "ann", "2026-05-31T15:00:00Z", "2026-05-31T17:00:00Z", "2026-06-01T01:00:00Z"),
        talk("b", "=bo", "2026-06-02T09:00:00Z"),
        talk("c", None, None),
    ]
)


def requests(ctx, key, *flags):
    rows = ctx("count", "--by", key, "--json", "--timezone", "UTC", *flags, stdin=LOG).lines
    return {row[key]: row["requests"] for row in rows}


def test_a_group_has_its_cost_in_four_parts(ctx):
    assert ctx("count", "--by", "day", "--by", "model", "--timezone", "utc", "--json", stdin=LOG).lines[0] == {
        "day": "2026-05-31",
        "model": "claude-sonnet-4-6",
        "requests": 2,
        "input_tokens": 26_000,
        "cached_tokens": 20_000,
        "output_tokens": 2000,
        "cost_usd": 0.057,
        "cost": {"input": 0.006, "cache_read": 0.006, "cache_write": 0.015, "output": 0.03},
    }
    assert "new input $0.015 (11%), cache read $0.015" in ctx("count", stdin=LOG).out


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("day", {"2026-05-31": 2, "2026-06-01": 1, "2026-06-02": 1, None: 1}),
        ("week", {"2026-05-25": 2, "2026-06-01": 2, None: 1}),
        ("month", {"2026-05": 2, "2026-06": 2, None: 1}),
        ("user", {"ann": 3, "=bo": 1, None: 1}),
        ("conversation", {"a": 3, "b": 1, "c": 1}),
        ("project", {None: 5}),
    ],
)
def test_each_key(ctx, key, expected):
    assert list(requests(ctx, key).items()) == list(expected.items())


@pytest.mark.parametrize("zone", ["Asia/Shanghai", "asia/shanghai", "+08:00", "UTC+8", "local"])
def test_a_request_counts_on_its_own_day_in_the_zone(ctx, zone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CST-8" if zone == "local" else "UTC")
        time.tzset()
        found = requests(ctx, "day", "--timezone", zone, "--since", "2026-06-01", "--until", "2026-06-01")
    time.tzset()
    assert found == {"2026-06-01": 2}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        *(
            (["--until", day], {"a": 3})
            for day in ("2026-06-01", "20260601", "2026/6/1", "1 June 2026", "2026年6月1日")
        ),
        (["--until", "2026-05"], {"a": 2}),
        (["--since", "2026-05-31 16:00"], {"a": 2, "b": 1}),
        (["--since", "2026-06-01T10:00+08:00"], {"b": 1}),
        (["--until", "yesterday"], {"a": 3, "b": 1}),
        (["--since", "12h"], {}),
    ],
)
def test_since_and_until(ctx, flags, expected):
    assert requests(ctx, "conversation", *flags) == expected
    total = ctx("count", "--total", "--timezone", "UTC", *flags, stdin=LOG)
    assert (total.json["conversations"], total.json["requests"]) == (len(expected), sum(expected.values()))
    assert "no timestamp: 1" in total.err
    assert ctx("count", "--timezone", "UTC", *flags, stdin=LOG).status == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--by", "dya"], "day"),
        (["--by", "day", "--total"], "together"),
        (["--since", "03/04/2026"], "day or the month first"),
        (["--since", "soon"], "not a date"),
        (["--since", "2026-06-02", "--until", "2026-06-01"], "not before"),
        (["--timezone", "Mars/Base"], "unknown time zone"),
    ],
)
def test_mistakes_are_named(ctx, flags, cause):
    finished = ctx("count", *flags, stdin=LOG)
    assert finished.status == 2
    assert cause in finished.err


def test_an_unknown_price_is_not_zero(ctx):
    log = LOG + jsonl([talk("d", "ann", "2026-06-02T09:00:00Z", model="house-model")])
    ann = ctx("count", "--by", "user", "--json", stdin=log).lines[0]
    assert (ann["cost_usd"], ann["cost"], ann["priced_cost_usd"], ann["unpriced_requests"]) == (None, None, 0.0855, 1)
    assert "leaves out 1 request" in ctx("count", "--by", "user", stdin=log).out


def test_table_csv_and_page(ctx):
    lines = ctx("count", "--by", "user", "--html", "by.html", stdin=LOG).out.splitlines()
    assert [line.split()[0] for line in lines[5:]] == ["ann", "=bo", "(none)", "Total"]
    assert lines[5].count("█") > 2 * lines[6].count("█") > 0
    rows = list(csv.DictReader(ctx("count", "--by", "user", "--csv", stdin=LOG).out.splitlines()))
    assert (rows[1]["user"], rows[1]["cache_write_usd"]) == ("'=bo", "0.0075")
    assert "ann" in Path("by.html").read_text("utf-8")
