import gzip
import json

import pytest

from ctxcli.core.errors import CtxError
from ctxcli.input import json_values
from tests.builders import assistant, jsonl, user
from tests.formats.samples import CLAUDE_CODE, prompt_event
from tests.reading.support import read, read_paths, save

HI, BYE = jsonl([user("Hi")]), jsonl([assistant("Bye")])
RECORD = jsonl([{"messages": [user("Hi")]}])


def refusal(data, **options):
    with pytest.raises(CtxError) as raised:
        read(data, **options)
    assert raised.value.status == 2
    return str(raised.value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"role": "user" "content": "x"}', "not valid JSON at column 17"),
        ('{"role": "user", "content": "x', "not valid JSON"),
        ('{"role": "user",', "the line ends before its value does"),
        ("Traceback (most recent call last):", "not valid JSON at column 1"),
        ('{"content": "x"}', "A message needs a 'role'"),
        ('{"role": "user", "content": true}', "'content' must be text"),
        ("42", "expected a message, but found a number"),
    ],
)
@pytest.mark.parametrize("number", [1, 2])
def test_a_bad_line_is_named_or_skipped(line, cause, number):
    lines = [HI, BYE]
    lines.insert(number - 1, line + "\n")
    message = refusal("".join(lines))
    assert message.startswith(f"log:{number}: ") and cause in message and "--skip-bad" in message
    found, (warning,) = read("".join(lines), skip_bad=True)
    assert found == [("log", ["Hi", "Bye"])]
    assert warning.startswith(f"skipped 1 malformed line; log:{number}: ")


def test_bad_records_are_counted():
    data = RECORD + "{oops}\n" + jsonl([{"messages": [user("x"), user(5)]}]) + RECORD
    found, warnings = read(data, skip_bad=True)
    assert [id for id, _ in found] == ["log:1", "log:4"]
    assert warnings[0].startswith("skipped 2 malformed lines; the first is log:2")


def test_a_bad_event_is_named_or_skipped():
    data = jsonl([*CLAUDE_CODE, prompt_event("z", "8", 5)])
    assert refusal(data).startswith("log:10: 'content' must be")
    assert read(data, skip_bad=True)[0] == read(jsonl(CLAUDE_CODE))[0]


@pytest.mark.parametrize("before", [HI, RECORD])
def test_a_last_line_cut_anywhere_is_a_warning(before):
    last = '{"role": "user", "content": "文\\u4e2d\\n", "pinned": true, "score": -1.5e+3, "id": null}'.encode()
    for length in range(1, len(last)):
        found, warnings = read(before.encode() + last[:length])
        assert ([texts for _, texts in found], warnings) == (
            [["Hi"]],
            ["log:2: the last line is cut off, and was left out"],
        )


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "log: it is empty"),
        ("\n \n", "log: it is empty"),
        ("[]", "log: it is empty"),
        ("name,age\nAda,36\n", "log:1: it is not JSON"),
        ('{"name": "left-pad"}', "not a conversation"),
        ("[1, 2]", "not a conversation"),
        ('{"messages": []}', "has no messages"),
        (jsonl(CLAUDE_CODE[:1]), "holds no messages"),
        (RECORD[:-5], "ends in the middle"),
        (f"[{HI},\n{HI}", "ends inside a JSON array"),
        (f"[\n{HI}{HI}]", "log:3: not valid JSON: expected ','"),
        ('{\n "messages": [\n  {"role": user}\n ]\n}', "log:3: not valid JSON at column 12"),
        (json.dumps([user("Hi"), user(True)]), "log:1: message 2: 'content' must be"),
        (json.dumps({"messages": [user("Hi"), user(5)]}), "log:1: message 2: 'content' must be"),
        (json.dumps({"messages": [user("Hi"), user(5)]}, indent=1), "log:7: 'content' must be"),
        (RECORD + HI, "log:2: a lone message"),
        (HI + RECORD, "log:2: expected a message, but found a whole conversation"),
        (gzip.compress(HI.encode() * 99, mtime=0)[:-12], "compressed data is damaged"),
        ("[" * 100_000, "more than 1,024 levels deep"),
        (HI + '{"a":' * 100_000 + "\n", "log:2: it is nested "),
        (HI + '{"a": [' + "{}," * 5_000_000 + "0]}\n", "log:2: it has more than 5,000,000 opening brackets"),
        (HI + "9" * 100_000 + "\n", "more than 4,300 digits"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_refusals(data, words):
    assert words in refusal(data)


def test_a_missing_file_and_a_folder_with_no_logs():
    with pytest.raises(CtxError, match="nowhere: cannot read it: No such file"):
        read_paths("nowhere")
    save("notes/a.txt", "hello")
    with pytest.raises(CtxError, match="notes: no conversation was found"):
        read_paths("notes")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_record_past_the_size_limit_is_refused(indent, monkeypatch):
    monkeypatch.setattr(json_values, "CHUNK", 64)
    monkeypatch.setattr(json_values, "MAX_RECORD", 1 << 20)
    assert "larger than 1 MB" in refusal(json.dumps({"messages": [user("a" * (3 << 20))]}, indent=indent))


@pytest.mark.parametrize("skip_bad", [False, True])
def test_a_legacy_encoding_needs_its_flag(skip_bad):
    data = (HI + '{"role": "user", "content": "退款"}\n').encode("gbk")
    assert "log:2: it is not UTF-8 text. Name its encoding with --encoding" in refusal(data, skip_bad=skip_bad)
    assert read(data, encoding="GBK") == ([("log", ["Hi", "退款"])], [])
    assert "not ascii text" in refusal(data, encoding="ascii")
    assert "unknown encoding 'hex'" in refusal(data, encoding="hex")


def test_a_job_that_runs_out_of_stack_is_an_error_in_words():
    def bottomless(transcript):
        return bottomless(transcript)

    assert refusal(RECORD, job=bottomless).startswith("log:1: a value in this conversation is nested too deeply")


def test_a_lone_surrogate_is_read_with_a_warning():
    found, (warning,) = read(HI + '{"role": "user", "content": "a\\ud83d"}\n')
    assert found == [("log", ["Hi", "a\ufffd"])]
    assert warning.startswith("log:2: half of a character")


def test_the_null_that_trim_prints_is_passed_over():
    found, warnings = read("null\n" + RECORD)
    assert (found, warnings) == ([("log:2", ["Hi"])], ["log:1: null is not a conversation, and was left out"])
