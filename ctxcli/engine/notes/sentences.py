"""Finds where sentences end, in any script. In doubt it does not split, since two whole sentences are still whole."""

import re
from collections.abc import Iterator

from ctxcli.core import lazy

Span = tuple[int, int]

GAP = "…"  # stands where something is left out
_CLOSERS = "\"'”’»)）」』*"
_END = lazy.pattern(
    rf"(?P<code>^ {{0,8}}```(?s:.*?)^ {{0,8}}``` *$)|\n\s*"
    rf"|(?P<stop>[.!?]{{1,9}})[{_CLOSERS}]{{0,3}} +"
    rf"|[。！？؟।۔။።][！？!?]{{0,9}}(?![！？!?{_CLOSERS}]) *|[!?](?=[\u3040-\u9fff])",
    re.MULTILINE,
)
# Before a full stop, these are as likely an initial, a title or a list's number as the end of a sentence.
_ABBREVIATION = lazy.pattern(r"(?:(?<![\w'’])(?:[^\W\d]|[A-Z][a-z]{1,2})|(?:^|\n)[\s*#]*\d{1,3})$")
LIST_ITEM = lazy.pattern(r"[*#\s]{0,6}(?:\(?(?:\d{1,2}|[A-Za-z])(?:[.)](?!\d)|[、）．])|[-*•] |[①-⑳・]|（\d）)")
_NUMBERED = lazy.pattern(rf"(?m)^(?=\W{{0,6}}[\d①-⑳]){LIST_ITEM.pattern}")


def sentence_spans(text: str) -> list[Span]:
    """The start and end of each sentence. A fenced block of code is one."""
    spans = []
    start = 0
    for end in (*_ends(text), len(text)):
        piece = text[start:end]
        if stripped := piece.strip():
            first = start + len(piece) - len(piece.lstrip())
            spans.append((first, first + len(stripped)))
        start = end
    return spans


def sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def is_numbered_list(text: str) -> bool:
    return "\n" in text and len(_NUMBERED.findall(text)) > 1


def is_question(text: str) -> bool:
    """Whether the text's last sentence asks something."""
    return text.rstrip().endswith(("?", "？", "؟", "か。"))


def _ends(text: str) -> Iterator[int]:
    for found in _END.finditer(text):
        start, end = found.span()
        following = text[end : end + 1]
        if found["stop"] == ".":
            offset = max(0, start - 12)
            if following.islower() or _ABBREVIATION.search(text, offset, start):
                continue
        elif found[0] == "\n" and following.islower() and _is_wrapped(text, start):
            continue
        yield end


def _is_wrapped(text: str, line_end: int) -> bool:
    """Whether a line broke off in the middle of a sentence, as those of e-mails do."""
    last = text[max(0, line_end - 2) : line_end].rstrip()[-1:]
    return (last.isalnum() or last == ",") and not LIST_ITEM.match(text, line_end + 1)
