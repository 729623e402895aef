"""Reading the proxy's log rebuilds only the longest request of each run, and gives what rebuilding all would."""

import random
from pathlib import Path

import pytest

from ctxcli.core.markers import digest
from ctxcli.input import serve_log
from ctxcli.input.json_values import RawValue
from ctxcli.serve.log import LogWriter

MARK = {"cache_control": {"type": "ephemeral"}}


def chat(said, reply, size):
    messages = [{"role": role, "content": text} for role, text in said]
    usage = {"prompt_tokens": size, "completion_tokens": 5}
    choices = [{"message": {"role": "assistant", "content": reply}}]
    return {"model": "gpt-4o", "messages": messages}, {"choices": choices, "usage": usage}


def anthropic(said, reply, size):
    (_, system), *before, (_, last) = said
    messages = [{"role": role, "content": text} for role, text in before]
    messages.append({"role": "user", "content": [{"type": "text", "text": last, **MARK}]})
    usage = {"input_tokens": 3, "cache_creation_input_tokens": size, "output_tokens": 5}
    response = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": reply}], "usage": usage}
    return {"model": "claude-sonnet-4-5", "max_tokens": size, "system": system, "messages": messages}, response


def responses(said, reply, size):
    items = []
    for role, text in said[1:]:
        items += [{"type": "reasoning", "id": f"rs_{digest(text)}", "summary": []}] * (role == "assistant")
        items.append({"type": "message", "role": role, "content": text})
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}]
    response = {"object": "response", "output": output, "usage": {"input_tokens": size, "output_tokens": 5}}
    return {"model": "gpt-5", "instructions": said[0][1], "input": items}, response


def gemini(said, reply, size):
    contents = [{"role": "user" if role == "user" else "model", "parts": [{"text": text}]} for role, text in said[1:]]
    candidates = [{"content": {"role": "model", "parts": [{"text": reply}]}}]
    usage = {"promptTokenCount": size, "candidatesTokenCount": 5}
    response = {"candidates": candidates, "usageMetadata": usage, "modelVersion": "gemini-2.5-pro"}
    return {"systemInstruction": {"parts": [{"text": said[0][1]}]}, "contents": contents}, response


APIS = [chat, anthropic, responses, gemini]


def write(api, requests, conversations=3, mishaps=(), seed=0):
    """Interleaved conversations that all begin with "Hi". Returns the log's lines."""
    pick, writer = random.Random(seed), LogWriter(Path("logs"))
    histories = [[("system", "Be brief. " * 600)] for _ in range(conversations)]
    for number in range(requests):
        said, mishap = pick.choice(histories), pick.choice([*mishaps, *[None] * 8])
        said.append(("user", f"Question {number}, which is long enough to be told apart." if said[1:] else "Hi"))
        if mishap == "clock":
            said[0] = ("system", f"It is {number}. " + "Be brief. " * 600)
        elif mishap == "window" and len(said) > 6:
            del said[1:3]
        request, response = api(said, reply := f"Answer {number}, which is as long as that is.", 2000 + 30 * len(said))
        if mishap == "failure":
            writer.write({"timestamp": 1_790_000_000 + 10 * number - 1, "request": request})
        writer.write({"timestamp": 1_790_000_000 + 10 * number, "request": request, "response": response})
        if mishap == "new file":
            writer.close()
        said += [("assistant", reply)] * (mishap != "reply dropped")
    writer.close()
    files = sorted(Path("logs").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    return [line for path in files for line in path.read_bytes().splitlines(keepends=True)]


def figures(ctx, *paths, stdin=None):
    """Each conversation's turns, and the audit's findings, without the ids that depend on lines."""
    counted, audited = (ctx(command, *paths, "--json", stdin=stdin) for command in ("count", "audit"))
    turns = sorted(repr(one["turns"]) for one in counted.lines)
    return turns, [(found["kind"], found["count"], round(found["cost_usd"], 8)) for found in audited.json["findings"]]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(2))
def test_the_figures_are_those_of_every_request_written_out(ctx, api, seed):
    lines = write(api, 60, mishaps=("clock", "window", "failure", "new file"), seed=seed)
    whole = [one.record().data for one in serve_log.requests((RawValue(line, 1) for line in lines), "", False)]
    assert figures(ctx, "logs") == figures(ctx, stdin=b"".join(lines)) == figures(ctx, stdin=b"\n".join(whole))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("command", [["count"], ["audit"], ["show", "00000000"], ["replay", "-s", "tokens"]])
def test_the_text_that_is_rebuilt_is_in_step_with_the_file(ctx, monkeypatch, api, command):
    lines, rebuilt, record = write(api, 120, mishaps=("failure",)), set(), serve_log.Request.record
    monkeypatch.setattr(serve_log.Request, "record", lambda self: rebuilt.add(raw := record(self)) or raw)
    assert ctx(*command, "logs").status == (command[0] == "show")
    assert 0 < sum(len(raw.data) for raw in rebuilt) < sum(map(len, lines))


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_the_client_threw_away_is_still_billed(ctx, api):
    write(api, 40, mishaps=("reply dropped",))
    assert ctx("count", "logs", "--total").json["output_tokens"] == 40 * 5


@pytest.mark.parametrize("api", APIS)
def test_a_clock_in_the_prompt_of_a_long_run_loses_the_cache_but_rebuilds_nothing(ctx, monkeypatch, api):
    def costs():
        rows = ctx("replay", "logs", "--json", "--recount", "--cache", "on", "-s", "none").json["strategies"]
        return rows[0]["cost_usd"], ctx("count", "logs", "--total", "--recount", "--cache", "on").json["cost_usd"]

    write(api, 30, conversations=1, mishaps=("clock",) * 16)
    rebuilt, exact = figures(ctx, "logs"), costs()
    monkeypatch.setattr(serve_log, "LONG_HISTORY", 0)
    assert figures(ctx, "logs")[1] == rebuilt[1] and costs() == pytest.approx(exact, rel=0.01)
    assert "prefix-changed" in [kind for kind, *_ in rebuilt[1]] or api is gemini
    calls, record = [], serve_log.Request.record
    monkeypatch.setattr(serve_log.Request, "record", lambda self: calls.append(self) or record(self))
    assert ctx("count", "logs", "--total").json["requests"] == 30 and len(calls) <= 2


def test_a_copy_made_midway_is_billed_once(ctx):
    lines = write(chat, 20)
    Path("copy.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))
    assert figures(ctx, "copy.jsonl", "logs") == figures(ctx, "logs", "copy.jsonl") == figures(ctx, "logs")


@pytest.mark.parametrize("damage", [b"", b"junk\n", b'{"pie\n', b"[]\n"])
def test_a_damaged_line_loses_only_the_requests_that_use_it(ctx, damage):
    lines = write(chat, 10, conversations=1)
    for start, marker, left in [
        (b'{"format"', b"", 10),
        (b'{"timestamp"', b"1790000040", 9),
        (b'{"piece"', b'"prompt_tokens":2180', 9),
        (b'{"piece"', b"Question 7", 7),
    ]:
        at = next(at for at, line in enumerate(lines) if line.startswith(start) and marker in line)
        damaged = b"".join([*lines[:at], damage, *lines[at + 1 :]])
        assert ctx("count", "--total", "--skip-bad", stdin=damaged).json["requests"] == left
    assert "--skip-bad" in ctx("count", stdin=damaged).err


def test_a_few_lines_cannot_stand_for_endless_text(ctx):
    lines = ['{"piece":0,"value":{"role":"user","content":"Hi"}}']
    lines += [f'{{"piece":{n + 1},"parts":[{n},{n}]}}' for n in range(80)]
    finished = ctx("count", stdin="\n".join([*lines, '{"request":{"messages":80}}\n']))
    assert finished.status == 2 and "damaged" in finished.err
