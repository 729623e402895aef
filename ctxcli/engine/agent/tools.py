"""Tells what an agent's call does, and to what: from the shape of its arguments, or else from the tool's name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple, get_args

import orjson

from ctxcli.core import lazy
from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.transcript import Call

ToolKind = Literal["read", "write", "edit", "search", "shell", "plan", "task", "ask", "skill", "agent", "other"]
ToolTable = tuple[tuple[str, ToolKind], ...]  # each tool's name, in lower case, with its kind

# Claude Code, Codex, Gemini CLI, opencode, Cline, OpenHands and LangChain, where a call's shape does not tell.
_WELL_KNOWN: dict[ToolKind, str] = {
    "read": "read read_file readfile read_text_file view view_file open_file notebookread",
    "search": "ls list_dir list_directory list_files glob grep",
    "plan": "todowrite write_todos update_plan update_todo_list manage_todo_list task_tracker",
    "task": "taskcreate taskupdate",
    "ask": "askuserquestion exitplanmode request_user_input request_user_input_async ask_user ask_followup_question "
    "ask_human human question attempt_completion plan_mode_respond",
    "skill": "skill activate_skill use_skill load_skill",
    "agent": "agent task taskoutput subagent invoke_agent delegate_to_agent wait_agent new_task codebase_investigator",
}
_KIND_OF = {name: kind for kind, names in _WELL_KNOWN.items() for name in names.split()}
_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "target_file", "notebook_path", "filename", "file")
_PATCHED = lazy.pattern(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)")
_FILE_NAME = lazy.pattern(r"(?<![\w./-])[\w./~-]{1,200}\.[A-Za-z]\w{0,5}\b(?![(./])")
_LEADING_PATH = lazy.pattern(
    r"(?:\*\*\* \w+ File: |diff --git a/|[ MADR?]{2} )?([\w./@~-]{1,300}?\.[A-Za-z]\w{0,5})(?:[:-]\d|:|$| b/)"
)
_FENCED = lazy.pattern(r"(?s)```\w{0,20}\n(.*?)```")
_IN_FOLDER = r"(?:cd \S+ && )?"
_COMMANDS: dict[ToolKind, re.Pattern[str]] = {
    "write": lazy.pattern(rf"{_IN_FOLDER}cat [^\n|>]{{0,20}}>(?!>)"),
    "edit": lazy.pattern(rf"{_IN_FOLDER}(?:sed -i|tee |cat [^\n|>]{{0,20}}>>)"),
    "read": lazy.pattern(rf"{_IN_FOLDER}(?:cat|nl|head|tail|sed -n) "),
    "search": lazy.pattern(rf"{_IN_FOLDER}(?:rg|grep|git grep|git ls-files|find|fd|ls|tree)\b"),
}
_REFUSAL = lazy.pattern(
    r"(?i)\W{0,9}(?:(?:tool_use_)?error\W{1,3})?(?:(?:the )?user (?:has )?(?:doesn't want|rejected|denied|declined)"
    r"|[\w ]{0,40}\b(?:rejected|denied|declined|aborted|cancell?ed|interrupted) by (?:the )?user|用户已?拒绝)"
)
_ANSWER = lazy.pattern(
    r"(?i)(?:the )?user (?:has )?(?:answered|responded|replied|provided|sent|said)\b|用户已?(?:回[答复]|反馈)"
)
_RULE_FILE = lazy.pattern(
    r"\b(?:AGENTS?|CLAUDE|GEMINI|QWEN|SKILL|copilot-instructions)(?:\.\w{1,12})?\.md\b|\.mdc\b"
    r"|\.(?:cursor|cline|windsurf|roo)rules\b"
)
_PRINTS_A_FILE = lazy.pattern(r"\b(?:cat|nl|head|sed -n|type|Get-Content) ([^;&|>\n]*)")
# What an application adds to an ordinary result. One that is never closed runs to the end, and is then ignored.
_ADDED = lazy.pattern(
    r"(?s)<system-reminder>\s{0,9}"
    r"(?:(?P<rules>Contents of |Instructions from)|[^\n<]{0,80}\buser (?:has )?(?:sent|said))"
    r".*?(?:</system-reminder>|(?P<open>\Z))"
    r"|<(?P<tag>user_message|user_input|user_feedback|feedback|answer)>.*?(?:</(?P=tag)>|(?P<open_tag>\Z))"
    r"|--- (?P<context>Newly Discovered) Project Context ---.*"
)
_UNCHANGED = lazy.pattern(
    r"(?i)\bunchanged\b|\b(?:not|n't) (?:been )?(?:changed|modified)|\b(?:earlier|previous) (?:\w+ )?(?:tool.)?result"
    r"|\balready (?:been )?read\b|[未没]有?(?:更改|改变|变化|修改)"
)
_LONGEST_POINTER = 400  # characters
_CALL_IN_A_SCRIPT = lazy.pattern(r"\btools\.(\w+)\(")
_COMMAND_IN_A_SCRIPT = lazy.pattern(r"""\b(?:cmd|command)["']?\s*:\s*(["'`])((?>\\.|(?!\1)[^\\])*+)""", re.DOTALL)
_ESCAPE = lazy.pattern(r"\\([nt\"'`\\])")


class Lasting(IntEnum):
    """The kinds of text that outlast files, in the order of their claims on the room."""

    USERS_WORDS = 1
    RULES = 2  # of a folder, or a skill's
    REPORT = 3  # of a subagent


class LastingSpan(NamedTuple):
    kind: Lasting
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class ToolUse:
    kind: ToolKind
    target: str = ""  # the path, pattern or command
    files: tuple[str, ...] = ()
    is_part: bool = False  # it reads only some of the file
    tasks_opened: int = 0  # 1 for a call that adds a task to a list, and -1 for one that finishes a task

    @property
    def changes_files(self) -> bool:
        return self.kind in ("write", "edit")


def tool_use(call: Call, table: ToolTable = ()) -> ToolUse:
    """`table` holds the user's own tools, and outranks all else."""
    given = _arguments(call.arguments)
    named = _kind_by_name(call.name, table) or ("agent" if "subagent_type" in given else None)
    if named in ("skill", "agent"):
        return ToolUse(named)
    texts = {key: value for key, value in given.items() if isinstance(value, str)}
    script = texts.get("input") or texts.get("code") or ""
    if not named and not script.startswith("***") and (called := _CALL_IN_A_SCRIPT.findall(script)):
        return _script_use(script, [_kind_by_name(name, table) for name in called])
    path = next((texts[key] for key in _PATH_KEYS if texts.get(key)), "")
    command = given.get("command") or given.get("cmd")
    if isinstance(command, list):
        command = " ".join(map(str, command[2:] if command[1:2] in (["-c"], ["-lc"]) else command))
    if patched := tuple(found.strip() for text in texts.values() for found in _PATCHED.findall(text)):
        return ToolUse(named or "edit", " ".join(patched), patched)
    if pattern := texts.get("pattern") or texts.get("regex"):
        return ToolUse(named or "search", f"{pattern} {path}".strip())
    if path and ((kind := named or _file_kind(given)) != "other" or file_names(path)):  # not a web API's path
        is_part = kind == "read" and any(value not in (None, path, "view") for value in given.values())
        return ToolUse(kind, path, (path,), is_part)
    if isinstance(command, str):
        return shell_use(command, named)
    if named in ("read", "write", "edit") and texts:  # the user's tool, whose first argument names its target
        target = next(iter(texts.values()))
        return ToolUse(named, target, (target,), named == "read" and len(given) > 1)
    if named == "task":
        is_finished = given.get("status") in ("completed", "deleted")
        return ToolUse(named, tasks_opened=-1 if is_finished else int("subject" in given))
    return ToolUse(named or ("plan" if isinstance(given.get("todos"), list) else "other"))


def _kind_by_name(name: str, table: ToolTable) -> ToolKind | None:
    own, name = dict(table), name.lower()
    without_server = name.rpartition("__")[2]
    return own.get(name) or own.get(without_server) or _KIND_OF.get(without_server)


def _script_use(script: str, kinds: list[ToolKind | None]) -> ToolUse:
    """For a tool that runs JavaScript, in which the real tools are called. `kinds` are those that their names tell."""
    if patched := tuple(found.strip() for found in _PATCHED.findall(unescaped(script))):
        return ToolUse("edit", " ".join(patched), patched)
    named = next(filter(None, kinds), None)
    if commands := [unescaped(command) for _, command in _COMMAND_IN_A_SCRIPT.findall(script)]:
        return shell_use("; ".join(commands), named)
    return ToolUse(named) if named else shell_use(script, "shell")


def unescaped(text: str) -> str:
    """Return JSON or JavaScript with the line breaks and quotes in its strings written out."""
    return _ESCAPE.sub(lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), text)


def replaced_text(arguments: str) -> tuple[str, str]:
    """Return the text that an edit or a patch takes out, and the rest of its arguments."""
    given = _arguments(arguments)
    edits = [given, *(edit for value in given.values() if isinstance(value, list) for edit in value)]
    texts = [(key, text) for edit in edits if isinstance(edit, dict) for key, text in edit.items() if type(text) is str]
    old = [text for key, text in texts if key.startswith("old")]
    rest = unescaped("\n".join([text for key, text in texts if not key.startswith("old")])).split("\n")
    removed = [] if old else [line for line in rest if line.startswith("-")]
    return "\n".join(old + removed), "\n".join([line for line in rest if old or not line.startswith("-")])


def shell_use(command: str, kind: ToolKind | None = None) -> ToolUse:
    files = file_names(command.strip().partition("\n")[0])
    shape: ToolKind = next((shape for shape, pattern in _COMMANDS.items() if pattern.match(command.strip())), "shell")
    return ToolUse(kind or shape, command.strip(), files)


def command_in(reply: str) -> str:
    """The command of an agent without tools: the last block of code in its reply, or else its last line."""
    return "".join(_FENCED.findall(reply)[-1:] or reply.strip().splitlines()[-1:]).strip()


def file_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.removeprefix("./") for name in _FILE_NAME.findall(text)))


def leading_path(line: str) -> str | None:
    """The file that a line of a listing, a search or a patch is about."""
    return found[1] if (found := _LEADING_PATH.match(line)) else None


def _arguments(text: str) -> dict[str, Any]:
    try:
        given = orjson.loads(text)
    except orjson.JSONDecodeError:
        return {"input": text}
    if not isinstance(given, dict):
        return {}
    # The Responses API nests the arguments of its own tools.
    return next((given[key] for key in ("action", "operation") if isinstance(given.get(key), dict)), given)


def _file_kind(given: Mapping[str, Any]) -> ToolKind:
    if any(key.startswith(("old", "new", "diff", "edits")) for key in given):
        return "edit"
    if given.keys() & {"content", "contents", "file_text"}:
        return "edit" if given.get("append") or given.get("mode") == "append" else "write"
    return "read" if given.get("command") == "view" else "other"


def is_refusal(result: str) -> bool:
    """Whether the result says that the user stopped the call."""
    return bool(_REFUSAL.match(result))


def is_pointer(use: ToolUse, result: str) -> bool:
    """Whether the result of a read only says to look at an earlier one."""
    return use.kind == "read" and len(result) <= _LONGEST_POINTER and bool(_UNCHANGED.search(result))


def lasting_spans(use: ToolUse, result: str) -> tuple[LastingSpan, ...]:
    """Return the parts of a result that the agent must go on obeying, or cannot get by reading a file again."""
    if use.kind == "ask" or is_refusal(result) or _ANSWER.match(result):
        return (LastingSpan(Lasting.USERS_WORDS, 0, len(result)),)
    printed = [*_PRINTS_A_FILE.findall(use.target), *([use.target] if use.kind == "read" else [])]
    if use.kind == "skill" or (not use.changes_files and any(map(_RULE_FILE.search, printed))):
        return (LastingSpan(Lasting.RULES, 0, len(result)),)
    if use.kind == "agent":
        return (LastingSpan(Lasting.REPORT, 0, len(result)),)
    return added_spans(result)


def added_spans(result: str) -> tuple[LastingSpan, ...]:
    """Return the folder rules and the user's messages that an application has added to a result."""
    return tuple(
        LastingSpan(Lasting.RULES if found["rules"] or found["context"] else Lasting.USERS_WORDS, *found.span())
        for found in _ADDED.finditer(result)
        if found["open"] is None and found["open_tag"] is None
    )


def tool_table(given: Mapping[str, Any], place: str) -> ToolTable:
    """From the `[tools]` table of `ctx.toml`, which lists names under each kind."""
    table: list[tuple[str, Any]] = []
    for key, value in given.items():
        kind, names = key.lower(), [value] if isinstance(value, str) else value
        if kind not in get_args(ToolKind):
            raise unknown_name("kind of tool", kind, get_args(ToolKind), place)
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise CtxError(f"tools.{key} must be a list of names", place, f'For example: {kind} = ["my_tool"]')
        table += [(name.strip().lower(), kind) for name in names]
    return tuple(table)
