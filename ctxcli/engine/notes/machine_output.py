"""Tells what a machine printed from what a person typed, whether it reports a failure, and the names in it."""

import re

import orjson

from ctxcli.core import lazy
from ctxcli.core.markers import MASKED
from ctxcli.engine.notes.values import EMAIL, FILE_TYPES, URL

_NAME = lazy.pattern(rf"{URL}|{EMAIL}|[\w/~#][\w/.:-]{{2,200}}", re.ASCII)
_IDENTIFIER = lazy.pattern(
    rf"""{URL} | {EMAIL} | [\w.~@-]{{0,80}}(?:/[\w.@-]{{1,80}}){{2,20}}/? | [\w./-]{{1,160}}\.{FILE_TYPES}
    | (?=\D{{0,80}}\d)(?![\d.:]{{1,4}}[a-z]{{0,3}}$|[\d.:]*[.:])[\w\#][\w-]{{3,79}}
    | _{{0,2}}[A-Za-z]{{1,40}}(?:_{{1,2}}[A-Za-z]{{1,40}}){{1,12}}_{{0,2}} | (?:[A-Z][a-z]{{1,20}}){{2,6}}""",
    re.ASCII | re.VERBOSE,
)
_COMMAND = lazy.pattern(r"```|^Action(?: Input)?:|</[\w-]{1,30}>\s{0,9}$", re.MULTILINE)
_OUTPUT_OPENING = lazy.pattern(
    r"\s{0,9}(?:<[\w-]{1,30}[> ]|(?i:observation|(?:command |tool |execution )?(?:output|result)s?|stdout|stderr"
    r"|exit ?(?:code|status)|return ?code)\b[^\n]{0,60}?[:=\n]|\[File: |\{\s{0,9}\"|\$ |观察[：:]|执行结果[：:])"
)
_FAILURE_OPENING = lazy.pattern(
    r"\s{0,9}(?:<(?:tool_use_)?error>|Traceback \(|(?:[\w.]{0,80}(?:Error|Exception)|(?i:error|fatal|failed)) ?[:(\[]"
    r"|Error (?:\d|\w{2,20}ing [^:\n]{1,120}:)|Failed to |An error occurred|(?:错误|出错|\w{0,6}失败)[：:，]"
    rf"|{re.escape(MASKED)} (?:\S{{1,200}} )?error, )"
)
# As shells' wrappers report it, in the first lines of a result.
_EXIT_STATUS = lazy.pattern(r"(?im)^(?:exit code:? |process exited with code |<returncode>)(-?\d{1,3})\b")


def is_observation(text: str, reply_before: str) -> bool:
    """Whether a user message is really the output of a command in the reply before it."""
    return text.startswith(MASKED) or bool(_OUTPUT_OPENING.match(text) and _COMMAND.search(reply_before))


def reports_failure(text: str) -> bool:
    """Whether a result says that the call itself failed. An error further in may be only what was looked up."""
    if not text.lstrip().startswith("{"):
        status = _EXIT_STATUS.search(text, 0, 120)
        return int(status[1]) != 0 if status else bool(_FAILURE_OPENING.match(text))
    try:
        fields = orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    if fields.get("success") is False or fields.get("ok") is False or fields.get("status") == "error":
        return True
    return bool(fields.get("error") or fields.get("isError"))


def identifiers(text: str, most: int) -> list[str]:
    """The first distinct ids, paths, addresses and names in code that a text holds."""
    found: dict[str, None] = {}
    for name in _NAME.finditer(text):
        word = name[0].rstrip(".:-")
        # In `self.max_size` or `app.py:12`, each part is a name of its own.
        for parts in ([word], word.split(":"), re.split("[.:]", word)):
            if matching := [part for part in parts if _IDENTIFIER.fullmatch(part)]:
                found.update(dict.fromkeys(matching))
                break
        if len(found) >= most:
            break
    return list(found)[:most]
