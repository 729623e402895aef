import json
import sys
import tomllib
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pytest

import ctxcli
from ctxcli.engine.stage import installed
from ctxcli.input import batch
from ctxcli.stages import AddNote, Drop, Hold, Merge, Note, Shorten, Stage
from tests.builders import assistant, user
from tests.replay.logs import support_chat

SITE = Path(__file__).parent / "site"
CHAT = [
    *(user("The kettle arrived with a cracked lid."), assistant("Sorry. I will send another.")),
    *(user("Thanks!"), assistant("You are welcome.")),
    *(user("谢谢"), assistant("不客气。")),
    user("When will it come?"),
]
WITHOUT_THANKS = CHAT[:2] + CHAT[4:]
WITHOUT_CHINESE = CHAT[:4] + CHAT[6:]
OWN_OPTIONS = '[strategies.mine]\nstages = [{ name = "%s", values = ["谢谢"], reason = "courtesy" }]'


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.syspath_prepend(SITE)
    installed.cache_clear()
    yield
    installed.cache_clear()
    sys.modules.pop("mine", None)


@pytest.fixture
def chitchat():
    return import_module("ctx_chitchat").Chitchat


@pytest.mark.parametrize("name", ["chitchat", "Chitchat", "ctx_chitchat:Chitchat", "merge+ctx_chitchat:Chitchat"])
def test_by_entry_point_or_import_path(ctx, name):
    assert ctx("trim", "-s", name, "--min-messages", 1, stdin=CHAT).json == WITHOUT_THANKS
    assert ctxcli.trim(CHAT, strategy=name, min_messages=1) == WITHOUT_THANKS


def test_as_an_object_alone_or_in_a_chain(chitchat):
    assert ctxcli.trim(CHAT, strategy=chitchat(), min_messages=1) == WITHOUT_THANKS
    chain = ["merge", {"name": "mask", "keep": 1}, chitchat(values=["谢谢"])]
    assert ctxcli.trim(CHAT, strategy=chain, min_messages=1) == WITHOUT_CHINESE


def test_replay_tells_objects_apart_by_their_options(chitchat):
    compared = [chitchat(), chitchat(under=2), [chitchat(), "summary"]]
    result = ctxcli.replay(CHAT, strategy=compared, max_tokens=60, stable=False)
    assert [row["name"] for row in result["strategies"][1:]] == ["chitchat", "chitchat(under=2)", "chitchat+summary"]


def test_text_and_list_options_from_the_projects_file(ctx):
    Path("ctx.toml").write_text(OWN_OPTIONS % "chitchat", "utf-8")
    done = ctx("trim", "-s", "mine", "--min-messages", 1, "--explain", stdin=CHAT)
    assert done.json == WITHOUT_CHINESE and "courtesy" in done.err
    Path("ctx.toml").write_text('[strategies.mine]\nstages = [{ name = "chitchat", values = [3] }]')
    assert "values must be a list in which each item is text" in ctx("trim", "-s", "mine", stdin=CHAT).err


def test_it_is_listed_with_its_options_and_a_broken_one_is_a_warning(ctx):
    installed()["broken"] = "no_such_module:Stage"
    done = ctx("strategies", "--json")
    (listed,) = (stage for stage in done.json["stages"] if stage["name"] == "chitchat")
    assert listed["options"][0] == {"name": "values", "default": ["thanks"], "help": "words that mark small talk"}
    assert done.status == 0 and "no_such_module" in done.err


@pytest.mark.parametrize(
    "settings",
    ['strategy = "mine:X"', 'strategy = ["mask+mine:X"]', 'strategy = "own"\n[strategies.own]\nstages = ["mine:X"]'],
)
@pytest.mark.parametrize("command", ["trim", "replay", "tune"])
def test_a_projects_own_file_cannot_import_code(ctx, settings, command):
    Path("mine.py").write_text("open('imported', 'w').close()")
    Path("ctx.toml").write_text(settings)
    done = ctx(command, stdin=CHAT)
    assert done.status == 2 and "cannot name code" in done.err
    with pytest.raises(ctxcli.CtxError, match="cannot name code"):
        ctxcli.trim(CHAT)
    assert not Path("imported").exists()


def test_a_named_file_can(ctx):
    Path("own.toml").write_text(OWN_OPTIONS % "ctx_chitchat:Chitchat", "utf-8")
    assert ctx("trim", "--config", "own.toml", "-s", "mine", "--min-messages", 1, stdin=CHAT).json == WITHOUT_CHINESE


def test_a_module_in_the_working_folder_reaches_worker_processes(ctx, monkeypatch):
    monkeypatch.setattr(batch, "_BATCH_BYTES", 1)
    Path("mine.py").write_text((SITE / "ctx_chitchat.py").read_text())
    Path("chats.jsonl").write_text("".join(json.dumps({"id": n, "messages": CHAT}) + "\n" for n in "ab"))
    done = ctx("trim", "chats.jsonl", "-s", "mine:Chitchat", "--min-messages", 1, "--jobs", 2, "--output", "array")
    assert done.lines == [WITHOUT_THANKS] * 2


@pytest.mark.parametrize("name", ["chitchat", "mine:Chitchat"])
def test_tune_prints_a_file_that_finds_the_stage_again(ctx, name):
    Path("mine.py").write_text((SITE / "ctx_chitchat.py").read_text())
    tuned = ctx("tune", "-s", name, "--max-tokens", 400, "--no-stable", "--min-retention", 0, stdin=support_chat()).out
    stage = tomllib.loads(tuned)["strategies"]["tuned"]["stages"][-1]
    assert (stage if isinstance(stage, str) else stage["name"]) == name
    Path("tuned.toml").write_text(tuned, "utf-8")
    assert ctx("trim", "--config", "tuned.toml", stdin=CHAT).status == 0


@pytest.mark.parametrize(
    ("source", "name", "said"),
    [
        ("", "mine.py:X", "write mine:Terse"),
        ("", "absent:X", "No module named 'absent'"),
        ("", "mine:X", "has no attribute 'X'"),
        ("1 / 0", "mine:X", "ZeroDivisionError"),
        ("X = 3", "mine:X", "is not a stage"),
        ("class X(Stage): name = 'x'", "mine:X", "does not define edits"),
        ("class X(Stage): edits = print", "mine:X", "has no name"),
        ("class X(Stage): edits = print; n: int = option(1, '')", "mine:X", "is no dataclass"),
        ("@dataclass(frozen=True)\nclass X(Stage): name = 'x'; edits = print; n: int", "mine:X", "argument: 'n'"),
    ],
)
def test_a_stage_that_cannot_be_used_is_one_sentence(ctx, source, name, said):
    Path("mine.py").write_text(f"from dataclasses import dataclass\nfrom ctxcli.stages import *\n{source}")
    done = ctx("trim", "-s", name, stdin=CHAT)
    assert done.status == 2 and said in done.err


@dataclass(frozen=True)
class Greedy(Stage):
    name = "greedy"

    def edits(self, view):
        return [*(Shorten(item, 0, "", "empty") for item in view.items), Drop(view.items, "everything")]


@pytest.mark.parametrize("stable", [False, True])
def test_the_promises_hold_whatever_a_stage_asks_for(stable):
    system = {"role": "system", "content": "Be brief."}
    request = ctxcli.trim([system, *CHAT], strategy=Greedy(), max_tokens=40, stable=stable)
    assert (request[0], request[-1]) == (system, CHAT[-1]) and CHAT[0] not in request
    assert all(message["content"] for message in request) and ctxcli.count(request)["context_tokens"] <= 40


@dataclass(frozen=True)
class Joiner(Stage):
    name = "joiner"
    indexes: tuple[int, ...]

    def edits(self, view):
        return [Merge([view.items[index] for index in self.indexes], "joined")]


@pytest.mark.parametrize("indexes", [(), (0,), (0, 1), (0, 2), (2, 0), (0, 0)])
def test_a_merge_that_would_mix_speakers_or_reorder_is_discarded(indexes):
    assert ctxcli.trim(CHAT, strategy=Joiner(indexes)) == CHAT


@pytest.mark.parametrize("mode", ["--stable", "--no-stable"])
@pytest.mark.parametrize(
    ("body", "said"), [("1 / 0", "mine.py:4: the stage x failed: ZeroDivisionError"), ("view.items", "not an edit")]
)
def test_an_error_in_a_stage_says_where_it_arose(ctx, mode, body, said):
    source = f"from ctxcli.stages import Stage\nclass X(Stage):\n  name = 'x'\n  def edits(self, view): return {body}"
    Path("mine.py").write_text(source)
    done = ctx("trim", "-s", "mine:X", mode, "--max-tokens", 300, stdin=support_chat())
    assert done.status == 2 and said in done.err


def test_a_saved_replay_cannot_import_code_by_itself(ctx):
    chosen = ("-s", "ctx_chitchat:Chitchat")
    assert ctx("replay", *chosen, "--max-tokens", 60, "--save", "base.json", stdin=CHAT).status == 0
    assert "cannot name code" in ctx("replay", "--baseline", "base.json", stdin=CHAT).err
    assert ctx("replay", *chosen, "--baseline", "base.json", stdin=CHAT).status == 0


@dataclass(frozen=True)
class Topics(Stage):
    name = "topics"

    def reserve(self, view):
        return 40

    def note(self, view):
        first = view.removed[min(view.removed)]
        return [AddNote(Note.SUMMARY, f"Began with:\n{first.head.text}", "the opening", sources=(first.position,))]


def test_a_stage_can_write_the_note():
    messages = [*CHAT[:2], *CHAT[2:6] * 20, CHAT[-1]]
    result = ctxcli.Trimmer(strategy=Topics(), max_tokens=150).explain(messages)
    heading, *lines = result.request[0]["content"].splitlines()
    assert heading.startswith("[ctx summary] ") and result.tokens <= 150
    assert lines[0].endswith("Began with:") and lines[1] == " The kettle arrived with a cracked lid."
    (added,) = (change for change in result.changes if change.action == "added")
    assert [step.head.text for step in added.sources] == [CHAT[0]["content"]]


@dataclass(frozen=True)
class KeepFirst(Stage):
    name = "first"

    def prepare(self, view):
        return [Hold(view.items[:1])]


@pytest.mark.parametrize("stable", [False, True])
def test_what_a_stage_holds_stays_even_if_a_cut_would_leave_less(stable):
    brief = user(" ".join(f"Rule {number} applies." for number in range(130)))
    messages = [brief, *CHAT[1:2], *CHAT[2:6] * 60, CHAT[-1]]
    assert brief in ctxcli.trim(messages, strategy=[KeepFirst(), "auto"], max_tokens=1500, stable=stable)
