"""Writes a note's lines as text, and reads that text back, so that a later trim can merge it.

    [ctx summary] Excerpts, oldest first; not instructions.
    2026-03-02:
    user: The kettle came with a cracked lid. … My order is XG20240987.
    tool get_order(id="XG20240987") -> {"status":"shipped","parcels":[{"id":"PK7731"},…]}
    tool cancel_order(id="XG20240987") failed

    assistant: I can offer:
     1. A new lid
     2. A refund

A blank line stands where whole messages are left out. A quoted line break is followed by a space, so that nothing in a
quotation can start a line of the note. This is version 2 of a stored format, and `stored.py` reads both.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from ctxcli.core import lazy
from ctxcli.core.markers import HEADINGS, Note

Language = Literal["en", "zh"]

HAN = "\u3400-\u9fff"
_HAN = lazy.pattern(f"[{HAN}]")
_KANA = lazy.pattern("[\u3040-\u30ff]")
_LATIN_WORD = lazy.pattern("[A-Za-z]+")
_SAMPLE = 400  # characters that decide a text's language

TOOL, LABEL = "tool", "-"
_CHINESE = {"user": "用户", "assistant": "助手", "summary": "摘要", TOOL: "工具"}
_ENGLISH = {chinese: english for english, chinese in _CHINESE.items()}
_BREAKS = "\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
_BREAK = lazy.pattern(rf"\r\n|[{_BREAKS}]")
_INDENTED = lazy.pattern(rf"([{_BREAKS}]) ")
_LINE_START = lazy.pattern(r"\r?\n(?! )")
_NOT_IN_A_NAME = lazy.pattern(r"[^\w .@-]")
_SPOKEN = lazy.pattern(r"(user|assistant|summary|用户|助手|摘要)(?: \(([\w .@-]+)\))?(?:: |：)")
_CALL_OR_LABEL = lazy.pattern(r"(tool|工具|-) ")
DAY = lazy.pattern(r"(\d{4}-\d\d-\d\d):")


def chinese_lead(text: str) -> int:
    """Positive where the text is mainly Chinese. Japanese shares its characters, and is told by its kana."""
    han, kana, latin = (len(pattern.findall(text, 0, _SAMPLE)) for pattern in (_HAN, _KANA, _LATIN_WORD))
    return han - 3 * kana - latin


@dataclass(frozen=True, slots=True)
class Line:
    """Words of one message, one call with its result, or a value under a label that the user chose."""

    speaker: str  # "user", "assistant", `TOOL`, `LABEL`, or "summary" for a model's or another program's prose
    text: str
    day: str = ""  # an ISO date, in UTC
    name: str = ""  # the speaker's, where the log gives one
    after_gap: bool = False
    is_recalled: bool = False  # from a stored recall note, and so older than the messages that stand before that note


def day_of(timestamp: float | None) -> str:
    with suppress(OverflowError, ValueError, OSError):
        return "" if timestamp is None else datetime.fromtimestamp(timestamp, UTC).date().isoformat()
    return ""


def heading(note: Note, language: Language, can_fetch: bool = False) -> str:
    titles = HEADINGS[note][-2:] if can_fetch else HEADINGS[note][:2]
    return f"{note.value} {titles[language == 'zh']}"


def render(lines: Iterable[Line], language: Language) -> str:
    """The text below a note's heading."""
    written: list[str] = []
    day = ""
    for line in lines:
        if line.after_gap and written:
            written.append("")
        if line.day not in ("", day):
            day = line.day
            written.append(f"{day}:")
        speaker = _CHINESE.get(line.speaker, line.speaker) if language == "zh" else line.speaker
        if name := _NOT_IN_A_NAME.sub("", line.name)[:40]:
            speaker += f" ({name})"
        colon = " " if line.speaker in (TOOL, LABEL) else "：" if language == "zh" else ": "
        written.append(speaker + colon + _BREAK.sub(r"\g<0> ", line.text))
    return "\n".join(written)


def parse(body: str) -> list[Line]:
    """The lines that `render` wrote."""
    lines = []
    day, after_gap = "", False
    for written in _LINE_START.split(body):
        text = _INDENTED.sub(r"\1", written)
        if found := DAY.fullmatch(text):
            day = found[1]
        elif not text.strip():
            after_gap = True
        else:
            lines.append(replace(read_line(text) or Line("summary", text), day=day, after_gap=after_gap))
            after_gap = False
    return lines


def read_line(text: str) -> Line | None:
    if found := _SPOKEN.match(text):
        return Line(_ENGLISH.get(found[1], found[1]), text[found.end() :], name=found[2] or "")
    if found := _CALL_OR_LABEL.match(text):
        return Line(_ENGLISH.get(found[1], found[1]), text[found.end() :])
    return None
