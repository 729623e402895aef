"""The log of `--log`: what it holds, how it grows, and what the commands make of it."""

import errno
import os
import random
import re
from pathlib import Path

import pytest

from ctxcli.core.jsonio import loads
from ctxcli.input.json_values import RawValue
from ctxcli.input.serve_log import requests
from ctxcli.serve import log
from tests.serve.conftest import CHAT, body, text
from tests.serve.provider import ANSWER, answer


def read_back(as_sent=False):
    lines = [line for path in Path("logs").iterdir() for line in path.read_bytes().splitlines()]
    return [loads(one.record().data) for one in requests((RawValue(line, 1) for line in lines), "log", as_sent)]


def converse(proxy, turns=14, **fields):
    messages = []
    for number in range(turns):
        messages.append({"role": "user", "content": text(number)})
        assert proxy.ask(CHAT, body(messages=messages, **fields)).status == 200
        messages.append({"role": "assistant", "content": ANSWER})
    return messages


def test_it_holds_what_came_and_what_was_sent(serve, provider):
    messages = converse(serve("--max-tokens", 1000, "--log", "logs"))
    assert [one["request"]["messages"] for one in read_back()] == [messages[:end] for end in range(1, 28, 2)]
    assert [one["request"] for one in read_back(as_sent=True)] == [one.json for one in provider.received]


KEY, CARD = "zq81-key", "5555 5555 5555 4444"
_MCP = {"type": "mcp", "server_url": f"https://mcp.example/{KEY}", "headers": {"X-Key": KEY}, "authorization": KEY}


def written(*records, patterns=()):
    writer = log.LogWriter(Path("logs"), patterns)
    for record in records:
        writer.write(record)
    writer.close()
    return next(Path("logs").iterdir()).read_text()


@pytest.mark.parametrize(
    "fields",
    [
        {"data_sources": [{"parameters": {"authentication": {"key": KEY}}}]},
        {"extra_headers": {"X-Key": KEY}, "invented_tomorrow": KEY},
        {"metadata": {"session_key": KEY}},
        {"mcp_servers": [{"url": f"https://mcp.example/{KEY}"}]},
        {"tools": [_MCP, {"type": "namespace", "tools": [_MCP]}]},
        {"tools": [{"retrieval": {"externalApi": {"authConfig": {"apiKeyString": KEY}}}}]},
        {"input": [{"type": "additional_tools", "tools": [_MCP]}]},
        {
            "input": [
                {"role": "user", "content": [{"type": "input_image", "image_url": f"https://a.example?sig={KEY}"}]}
            ]
        },
    ],
)
def test_no_key_in_a_body_is_logged(fields):
    assert KEY not in written({"request": fields, "sent": fields, "response": fields})


def test_a_secret_that_was_said_is_gone_wherever_it_is_repeated():
    call = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": f'{{"card": "{CARD}"}}'}}
    messages = [
        {"role": "user", "content": f"Card for order QH5521: {CARD}"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": f"{CARD} declined for member M-771"},
        {"role": "assistant", "content": "What is your password?"},
        {"role": "user", "content": [{"type": "text", "text": "Tr0ub4dor"}]},
    ]
    sent = {"messages": [{"role": "user", "content": "user: Tr0ub4dor"}]}
    reply = {"choices": [{"message": {"role": "assistant", "content": "Tr0ub4dor works."}}]}
    saved = written({"request": {"messages": messages}, "sent": sent, "response": reply}, patterns=(r"M-\d+",))
    assert "QH5521" in saved and "declined for member" in saved
    assert not re.search("5555|Tr0ub4dor|M-771", saved)


def test_results_signatures_and_images_are_logged_as_they_came():
    random_text = "aB3" * 20
    image = {"type": "image", "source": {"type": "base64", "data": random_text}}
    result = {"type": "tool_result", "tool_use_id": random_text, "content": 'password = os.environ["DB_PW1"]'}
    messages = [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Read it.", "signature": random_text}]},
        {"role": "user", "content": [result, image]},
    ]
    written({"request": {"messages": messages, "user": "ann"}})
    assert read_back()[0]["request"] == {"messages": messages, "metadata": {"user_id": "ann"}}


def test_redact_applies_to_the_log_without_memory(serve):
    proxy = serve("--log", "logs", "--redact", r"M-\d+")
    proxy.ask(CHAT, body(messages=[{"role": "user", "content": f"I am M-771, card {CARD}"}]))
    assert read_back()[0]["request"]["messages"][0]["content"] == "I am [redacted], card [redacted]"


def test_any_edit_of_a_history_reads_back_exactly():
    writer, pick, items, bodies = log.LogWriter(Path("logs")), random.Random(0), [], []
    for number in range(300):
        at = pick.choice([len(items), pick.randint(0, len(items))])
        items[at : at + pick.randrange(3)] = pick.choices([number, "中", [], [[1]], {"parts": [0]}, None], k=4)
        bodies.append({"messages": list(items), "tools": [], "max_tokens": number})
        writer.write({"timestamp": number, "request": bodies[-1]})
    writer.close()
    assert [one["request"] for one in read_back()] == bodies


def test_it_grows_with_the_conversation_even_if_each_turn_edits_the_start():
    writer, sizes = log.LogWriter(Path("logs")), []
    chats = [body(turns=400, seed=seed)["messages"] for seed in range(2)]
    for end in range(1, 401):
        for messages in chats:
            writer.write({"request": {"messages": [{"role": "system", "content": f"It is {end}."}, *messages[:end]]}})
        sizes.append(next(Path("logs").iterdir()).stat().st_size)
    writer.close()
    assert sizes[399] < 5 * sizes[99]  # the square would be 16 times


def test_replay_prices_the_whole_history_and_audit_what_was_sent(ctx, serve, provider):
    messages = converse(serve("--max-tokens", 1500, "--log", "logs"), turns=20)
    flags = ("--json", "-s", "tokens", "--max-tokens", 1500, "--cache", "auto")
    replayed, whole = ctx("replay", "logs", *flags).json, ctx("replay", *flags, stdin=body(messages=messages)).json
    assert [row["input_tokens"] for row in replayed["strategies"]] == [r["input_tokens"] for r in whole["strategies"]]
    bill = ctx("count", "logs", "--by", "model", "--json").json["cost_usd"]
    assert replayed["billed_usd"] == pytest.approx(bill)
    recounted = ctx("count", "logs", "--by", "model", "--json", "--recount").json
    assert recounted["input_tokens"] == whole["strategies"][0]["input_tokens"]
    kinds = {finding["kind"] for finding in ctx("audit", "logs", "--json").json["findings"]}
    assert "cache-missed" not in kinds


def test_a_stream_without_usage_is_counted_as_it_was_sent(ctx, serve):
    proxy = serve("--max-tokens", 1000, "--log", "logs")
    converse(proxy, stream=True)
    proxy.stop()
    sent = sum(int(re.search(r"([\d,]+) tokens", line)[1].replace(",", "")) for line in proxy.lines if "POST" in line)
    assert ctx("count", "logs", "--by", "model", "--json").json["input_tokens"] == sent


_CHUNK = b'{"choices":[{"delta":{"content":"Hi"}}],"usage":{"prompt_tokens":77,"completion_tokens":1}}'


@pytest.mark.parametrize(
    ("status", "reply", "billed"),
    [
        (200, b": still working\r\n\r\ndata: %b\r\n\r\ndata: [DONE]\r\n\r\n" % _CHUNK, 77),
        (200, b"data:%b\n\ndata: %b" % (_CHUNK, _CHUNK[:30]), 77),
        (200, b'data: {"error": {"message": "Overloaded"}}\n\n', 0),
        (200, b"<html>Sign in</html>", 0),
        (200, _CHUNK[:30], 0),
        (500, b"{}", 0),
    ],
)
def test_odd_replies_are_billed_for_what_they_state(ctx, serve, provider, status, reply, billed):
    provider.script.append(answer(status, reply))
    assert serve("--log", "logs").ask(CHAT, body(turns=1)).data == reply
    counted = ctx("count", "logs", "--json")
    assert counted.status == 0 and sum(turn["input_tokens"] for turn in counted.json["turns"]) == billed


def test_a_kill_loses_only_the_request_being_written(ctx, serve):
    converse(serve("--log", "logs"), turns=3)
    whole = next(Path("logs").iterdir()).read_bytes()
    for end in range(whole.rindex(b"\n", 0, whole.rindex(b"chatcmpl")), len(whole) - 1, 37):
        counted = ctx("count", "--by", "model", "--json", stdin=whole[:end])
        assert (counted.status, counted.json["requests"]) == (0, 2)


def test_a_full_disk_costs_only_the_records_that_did_not_fit(ctx, serve, monkeypatch):
    proxy, write = serve("--log", "logs"), os.write

    def half_then_full(descriptor, data):
        write(descriptor, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    for turns, is_full in ((1, True), (3, False), (5, True), (7, False)):
        monkeypatch.setattr(os, "write", half_then_full if is_full else write)
        assert proxy.ask(CHAT, body(turns=turns)).status == 200
    proxy.stop()
    assert proxy.said("not logged: No space left") and "2 missing from the log" in proxy.lines[-1]
    assert [one["request"] for one in read_back()] == [body(turns=3), body(turns=7)]
    assert ctx("count", "logs").err == ""


def test_a_conversation_goes_on_across_files_and_each_file_stands_alone(ctx, serve, monkeypatch):
    monkeypatch.setattr(log, "_MOST_PIECES", 30)
    proxy = serve("--log", "logs")
    converse(proxy)
    files = list(Path("logs").iterdir())
    assert len(files) > 2 and len(ctx("count", "logs", "--json").json["turns"]) == 14
    assert sum(ctx("count", file, "--by", "model", "--json").json["requests"] for file in files) == 14
    monkeypatch.setattr(log, "_MOST_PIECES", 1000)
    for file in files:
        file.unlink()
    proxy.ask(CHAT, body())
    assert [one["request"] for one in read_back()] == [body()]


VERSION_1 = """\
{"format":"ctx-serve","version":1}
{"piece":0,"value":"gpt-4o"}
{"piece":1,"value":{"role":"user","content":"Hello"}}
{"piece":2,"parts":[1]}
{"piece":3,"value":{"message":{"role":"assistant","content":"Hi"}}}
{"piece":4,"parts":[3]}
{"piece":5,"value":{"prompt_tokens":11,"completion_tokens":2}}
{"timestamp":1798000000.5,"status":200,"request":{"model":0,"messages":2},"response":{"choices":4,"usage":5}}
"""


def test_version_1_stays_readable_and_damage_is_named(ctx):
    for saved in (VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n\r\n")):
        assert ctx("count", "--by", "model", "--json", stdin=saved).json["input_tokens"] == 11
    for old, new, cause in [
        ('"version":1', '"version":2', "its version is 2"),
        ('{"piece":2,"parts":[1]}\n', "", "stdin:7: this request is damaged"),
        ('"parts":[1]', '"parts":[2]', "stdin:8: this request is damaged"),
    ]:
        finished = ctx("count", stdin=VERSION_1.replace(old, new))
        assert finished.status == 2 and cause in finished.err
