"""The files that `-o`, `--html` and `--save` write."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import assistant, user

CHAT = [user("Hello."), assistant("Hello. How can I help?"), user("Where is my parcel?")]
REPLAY = ("replay", "-s", "window", "--max-tokens", 100)


@pytest.mark.parametrize("command", [("trim", "-o"), ("count", "--html"), (*REPLAY, "--save")])
@pytest.mark.parametrize("name", ["loop", "loop/out", "x" * 300, "out.json.zst"], ids=lambda name: name[:12])
def test_a_file_that_cannot_be_written_is_one_sentence(ctx, command, name):
    Path("loop").symlink_to("loop")
    done = ctx(*command, name, stdin=CHAT)
    assert done.status == 2 and f"error: {name}: cannot write" in done.err
    assert Path("loop").is_symlink() and not list(Path().glob("*.tmp"))


def test_a_gz_file_is_compressed_and_reads_back(ctx):
    assert ctx("trim", "-o", "out.json.GZ", stdin=CHAT).status == 0
    assert json.loads(gzip.decompress(Path("out.json.GZ").read_bytes())) == ctx("trim", "out.json.GZ").json == CHAT
    assert ctx(*REPLAY, "--save", "base.json.gz", stdin=CHAT).status == 0
    assert gzip.decompress(Path("base.json.gz").read_bytes())
    assert ctx("replay", "--baseline", "base.json.gz", stdin=CHAT).status == 0


def test_the_longest_name_that_a_file_can_have(ctx):
    assert ctx("trim", "-o", "x" * 255, stdin=CHAT).status == 0


def jsonl(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def run_in_shell(command):
    line = command.replace("ctx ", f"{shlex.quote(sys.executable)} -m ctxcli ")
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True)


def long_chat(**fields):
    said = (f"Message {number} is about order QX{4400 + number}, which has not arrived." for number in range(41))
    usage = {"prompt_tokens": 90, "completion_tokens": 9}
    return [
        {**(assistant(text) | {"usage": usage} if number % 2 else user(text)), "timestamp": 1e9 + number, **fields}
        for number, text in enumerate(said)
    ]


RECORDS = [{"id": name, "shop": "north", "messages": long_chat()} for name in "ab"]
SESSION = [{"type": "user", "uuid": "1", "parentUuid": None, "sessionId": "s", "message": user("Hello.")}]
EXCHANGE = {"model": "gpt-4o", "messages": CHAT, "response": {"choices": [{"message": assistant("On its way.")}]}}
WRITERS = [("trim", "-o"), ("count", "--html"), ("audit", "--html"), (*REPLAY, "--save"), (*REPLAY, "--html")]


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[0] + command[-1])
@pytest.mark.parametrize("name", ["logs/a.jsonl", "logs/../logs/a.jsonl", "soft", "hard", "ctx.toml"])
def test_no_output_replaces_an_input_under_any_name(ctx, command, name):
    Path("logs").mkdir()
    Path("logs/a.jsonl").write_text(jsonl(RECORDS))
    Path("soft").symlink_to("logs/a.jsonl")
    Path("hard").hardlink_to("logs/a.jsonl")
    Path("ctx.toml").write_text("min_messages = 4\n")
    before = Path(name).read_bytes()
    done = ctx(*command, name, "logs")
    assert (done.status, done.out) == (2, "") and "would overwrite it" in done.err
    assert Path(name).read_bytes() == before


def test_an_applications_logs_are_not_replaced(ctx, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "claude")
    log = Path("claude/projects/shop/s.jsonl")
    log.parent.mkdir(parents=True)
    log.write_text(jsonl(SESSION))
    for command in WRITERS:
        assert ctx(*command, log, "--app", "claude-code").status == 2
    assert lines_of(log) == SESSION


@pytest.mark.parametrize(
    "command",
    [
        "ctx trim --id a -o log < log",
        "ctx count --html log < log",
        "ctx trim log >> log",
        "cat log | ctx trim --id a -o log",
        "tail -1 log | ctx trim -o log",
        "ctx trim <(cat log) -o log",
        "cat log | ctx trim /dev/stdin -o log",
    ],
)
def test_a_redirected_log_is_not_written_to(command):
    Path("log").write_text(jsonl(RECORDS))
    assert run_in_shell(command).returncode == 2 and lines_of("log") == RECORDS


def test_a_piped_trim_can_write_over_its_earlier_output():
    Path("log").write_text(json.dumps(CHAT, separators=(",", ":")) + "\n")
    Path("longer").write_text(jsonl([*CHAT, assistant("Soon.")]))
    assert run_in_shell("cat log | ctx trim -o out && cat log | ctx trim -o out").returncode == 0
    assert run_in_shell("cat longer | ctx trim -o out").returncode == 0 and len(lines_of("out")[0]) == 4


def test_an_output_to_redirected_stdout_is_appended():
    Path("log").write_text(jsonl(CHAT))
    Path("all").write_text("1\n")
    assert run_in_shell("ctx trim log -o /dev/stdout >> all").returncode == 0 and lines_of("all") == [1, CHAT]


def test_side_files_and_the_memory_store_are_not_replaced(ctx):
    remember = ("trim", "--memory", "store.db", "--user", "ann")
    assert ctx(*remember, "-o", "store.db", stdin=CHAT).status == 2 and not Path("store.db").exists()
    assert ctx(*remember, stdin=long_chat()).status == 0
    Path("passages").write_text('{"text": "Parcels take a week."}\n')
    for name in ("store.db", "passages"):
        before = Path(name).read_bytes()
        assert ctx(*remember, "--docs", "passages", "-o", name, stdin=CHAT).status == 2
        assert Path(name).read_bytes() == before
    assert "both --html and --save" in ctx(*REPLAY, "--html", "x", "--save", "./x", stdin=CHAT).err


def test_reports_among_the_logs_and_a_baseline_can_be_written_again(ctx):
    Path("logs").mkdir()
    Path("logs/a.jsonl").write_text(jsonl(CHAT))
    for more in ((), ("--baseline", "logs/base.json")):
        assert ctx(*REPLAY, "logs", "--html", "logs/page.html", "--save", "logs/base.json", *more).status == 0


@pytest.mark.parametrize("dump", [jsonl, json.dumps])
def test_trimming_records_in_place_keeps_every_conversation_and_field(ctx, dump):
    Path("log").write_text(dump(RECORDS))
    assert ctx("trim", "log", "--max-tokens", 400, "-o", "log").status == 0
    kept = lines_of("log") if dump is jsonl else json.loads(Path("log").read_text())
    assert [(record["id"], record["shop"]) for record in kept] == [("a", "north"), ("b", "north")]
    assert all(len(record["messages"]) < 41 and record["messages"][-4:] == long_chat()[-4:] for record in kept)


@pytest.mark.parametrize("ids", [[7], [7, 8]])
def test_a_log_of_message_lines_can_still_be_appended_to(ctx, ids):
    Path("log").write_text(jsonl(message for id in ids for message in long_chat(session_id=id)))
    assert ctx("trim", "log", "--max-tokens", 400, "-o", "log").status == 0
    assert lines_of("log")[-4:] == long_chat(session_id=ids[-1])[-4:] and len(lines_of("log")) < 41 * len(ids)
    with open("log", "a") as log:
        log.write(jsonl([assistant("Sorry.") | {"session_id": 7}]))
    assert [count["id"] for count in ctx("count", "log", "--json").lines] == list(map(str, ids))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (jsonl(RECORDS), ["--id", "a"]),
        (jsonl(RECORDS), ["--output", "array"]),
        (jsonl(RECORDS), ["--output", "jsonl"]),
        (jsonl(RECORDS), ["--output", "request"]),
        (jsonl(RECORDS), ["--encoding", "gbk"]),
        (jsonl(RECORDS) + "{broken\n" + jsonl(RECORDS), ["--skip-bad"]),
        (jsonl(CHAT) + '{"role": "assistant", "content": "It is', []),
        (jsonl(SESSION), []),
        (jsonl([EXCHANGE]), []),
        (jsonl([{"type": "human", "data": {"content": "Hello."}}]), []),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_trimming_in_place_is_refused_where_more_than_messages_would_go(ctx, content, flags):
    Path("log").write_text(content)
    done = ctx("trim", "log", *flags, "-o", "log")
    assert done.status == 2 and "cannot be trimmed in place" in done.err and Path("log").read_text() == content


def test_a_line_that_is_appended_during_a_trim_in_place_stops_it(ctx, monkeypatch):
    def append(descriptor):
        with open("log", "a") as log:
            log.write(jsonl([assistant("Late.")]))

    Path("log").write_text(jsonl(long_chat()))
    monkeypatch.setattr(os, "fsync", append)
    done = ctx("trim", "log", "--max-tokens", 400, "-o", "log")
    assert done.status == 2 and "changed after it was read" in done.err
    assert lines_of("log") == [*long_chat(), assistant("Late.")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open for writing")
def test_a_log_that_its_application_holds_open_is_not_replaced(ctx):
    Path("log").write_text(jsonl(long_chat()))
    with open("log", "a"):
        assert "another program has it open" in ctx("trim", "log", "--max-tokens", 400, "-o", "log").err
    assert lines_of("log") == long_chat()


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[0] + command[-1])
def test_an_output_is_as_private_as_the_most_private_input(ctx, command, usual_umask):
    for name in "ab":
        Path(name).write_text(jsonl(CHAT))
    for mode in (0o644, 0o640, 0o600):  # from the second on, the output exists and is more readable
        Path("b").chmod(mode)
        assert ctx(*command, "out", "a", "b").status == 0 and Path("out").stat().st_mode & 0o777 == mode


def test_a_closed_folder_and_the_memory_store_make_an_output_private(ctx, usual_umask):
    Path("closed").mkdir(0o700)
    Path("closed/log").write_text(jsonl(CHAT))
    assert ctx("trim", "closed/log", "-o", "one").status == 0
    assert ctx("trim", "--memory", "store.db", "--user", "ann", "-o", "two", stdin=long_chat()).status == 0
    assert [Path(name).stat().st_mode & 0o777 for name in ("one", "two")] == [0o600, 0o600]
