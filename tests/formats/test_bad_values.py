"""Values that are wrong, odd or spelled another way."""

import copy
import json

import pytest

from ctxcli.check import check_transcript
from ctxcli.core import jsonio
from ctxcli.core.errors import CtxError
from ctxcli.formats import read_value, write
from ctxcli.formats.records import Origin, read_record
from ctxcli.pricing import Catalog
from tests.builders import calling, user
from tests.formats.samples import APPLICATIONS, REQUESTS, exchange
from tests.formats.valid_requests import FORMATS, request_of

LOGS = {**REQUESTS, **APPLICATIONS, "per-request": exchange([user("Hi", priority=1)], "Yo", 9, cost=0.1)}
LOGS |= {
    f"{format} with {kind}": request_of(format, kind)
    for format, (_, _, _, kinds) in FORMATS.items()
    for kind in kinds[format not in ("bedrock", "ai-sdk", "pydantic-ai") :]
}


def paths_in(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from paths_in(item, (*path, key))


def replaced(value, path, new):
    holder = value = copy.deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = new
    return value


@pytest.mark.parametrize("name", LOGS)
def test_a_wrong_type_anywhere_is_read_or_refused_in_words(name):
    catalog, refused = Catalog(), 0
    for path in paths_in(LOGS[name]):
        for wrong in (None, 7, "x", [[]], {"type": []}):
            try:
                transcript = read_record(replaced(LOGS[name], path, wrong), Origin("log"), bills={})
            except CtxError:
                refused += 1
                continue
            assert all(type(text) is str for message in transcript.messages for text in message.texts)
            jsonio.dumps(write(transcript, transcript.steps))
            check_transcript(transcript, catalog)
    assert refused > 3


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([user("Hi"), "Hello"], "message 2: a message must be an object, not text"),
        ([user(7)], "'content' must be text or a list of parts, not a number"),
        ([{"role": "narrator", "content": "x"}], "the role 'narrator'"),
        ([{"role": "user", "text": "x"}], "has 'text' where 'content' is expected"),
        ([{**calling("a"), "tool_calls": {}}], "'tool_calls' must be a list"),
        ([user("Hi", score="lots")], "'score' must be a finite number"),
        ([user(object())], "not a Python object"),
        ({"messages": []}, "no messages"),
        ({"name": "left-pad"}, "not a conversation, but an object with the field 'name'"),
    ],
)
def test_the_error_names_the_cause(value, words):
    with pytest.raises(CtxError) as raised:
        read_value(value)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "spelling",
    [
        *(1738315800, 1738315800.0, 1738315800000, 1738315800000000, "1738315800", "1738315800000", "20250131093000"),
        *("2025-01-31T09:30:00Z", "2025-01-31T09:30:00.000z", "2025-01-31T17:30:00+08:00", "2025-01-31 09:30"),
        *("2025-01-31 17:30:00 +0800", "2025-01-31 09:30:00 UTC", "2025/1/31 9:30:00", "2025年1月31日 09:30:00"),
        *("31.01.2025 09:30", "Fri, 31 Jan 2025 09:30:00 GMT", "Jan 31, 2025, 9:30 AM", "31 January 2025 09:30"),
    ],
)
def test_timestamps(spelling):
    assert read_value([user("Hi", timestamp=spelling)]).messages[0].log.timestamp == 1738315800


@pytest.mark.parametrize(("spelling", "reason"), [("01/02/2025 09:30", "day or the month"), ("soon", "not a date")])
def test_an_unclear_timestamp_is_not_guessed(spelling, reason):
    transcript = read_value([user("Hi", timestamp=spelling), user("Ho", timestamp=spelling)])
    assert transcript.messages[0].log.timestamp is None
    assert [reason in warning for warning in transcript.warnings] == [True]


def test_a_lone_surrogate_in_memory_is_replaced_with_a_warning():
    messages = [user("a\ud83d")]
    transcript = read_value(messages)
    assert (transcript.messages[0].text, messages[0]["content"]) == ("a\ufffd", "a\ud83d")
    assert "surrogate" in transcript.warnings[0]


@pytest.mark.parametrize(
    "text", ["123456789012345678901234567890", "-9223372036854775809", "[" * 1000 + "]" * 1000, '"文 😀"', "0.1"]
)
def test_json_passes_through_exactly(text):
    with jsonio.room_to_nest():
        assert jsonio.dumps(jsonio.loads(text)).decode() == text


def test_nan_is_read_as_null_with_a_warning():
    value, repairs = jsonio.parse(json.dumps([float("nan")]))
    assert value == [None] and "NaN" in repairs[0]


@pytest.mark.parametrize("depth", [jsonio.MAX_DEPTH + 1, 200_000])
def test_deeper_nesting_is_refused(depth):
    with jsonio.room_to_nest(), pytest.raises(ValueError, match="levels deep"):
        jsonio.loads("[" * depth + "]" * depth)


def test_reading_from_python_leaves_the_recursion_limit_alone(monkeypatch):
    monkeypatch.delattr("sys.setrecursionlimit")
    deep = json.loads("[" * 300 + "]" * 300)
    transcript = read_value({"messages": [{"role": "user", "content": "a\ud83d"}], "deep": deep})
    assert jsonio.loads(jsonio.dumps(write(transcript, transcript.steps)))["deep"] == deep
    with pytest.raises(ValueError, match="recursion limit"):
        jsonio.loads("[" * 2000 + "]" * 2000)
