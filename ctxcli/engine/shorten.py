"""Shortens a text by its structure, and says so with a marker: JSON by rows, output by lines, prose by words."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import orjson

from ctxcli.core import lazy
from ctxcli.core.markers import CUT
from ctxcli.engine.agent.tools import leading_path
from ctxcli.engine.notes.sentences import GAP, sentences

Count = Callable[[str], int]

_EARLIER_CUT = lazy.pattern(rf"{re.escape(CUT)} (\d{{1,12}}) chars[^\]\n]{{0,200}}\]")
_FAILURE = lazy.pattern(
    r"\b(?:ERROR|FATAL|FAIL(?:ED|URES?)?|Traceback)\b|(?:\b(?i:error|fatal|panic)|[a-z](?:Error|Exception))(?::\s|\[)"
    r"|^(?:E  |not ok |\s{0,9}[✗✘✕×●] )|\bpanicked at "
    r"|\b\d+ (?:failed|passed|errors?|failures?)\b|错误|失败|异常"
    r'|^[^=({"]{0,200}\b(?i:error|failed|exception)\b[^=({]{0,200}$'
)
_MAY_BE_A_FAILURE = lazy.pattern(r"(?i)err|fa[it]|trace|panic|exce|passed|E  |not ok|[✗✘✕×●错失异]")  # a quick test
_PASSED = lazy.pattern(r"\s{0,9}(?:[✓✔√]|ok|--- PASS:) |.{0,300} (?:PASSED|\.\.\. ok)\b")
_COLOUR = lazy.pattern(r"\x1b\[[\d;]{0,20}m")
_JSON_START = lazy.pattern(r"(?m)^\ufeff?[ \t]{0,9}(?=[\[{])")
_PATH_END = lazy.pattern(r"[\s,;\"'<>|，。；：、]")
_SOURCE_CODE = lazy.pattern(
    r"\s{0,8}(?:\d+[→\t:-](?!\d)|//|# |return |raise |except |throw )|.{0,200}\w\(f?\".{0,200}%"
)
_DECLARATION = lazy.pattern(
    r"(?:\s{0,8}\d+[→\t:])?\+?(?:#{1,4} |\s{0,4}(?:(?:export|pub|public|async|default) ){0,3}"
    r"(?:defp?|class|func|fn|function|type|interface|struct|enum|impl|module) )"
)
_WORD_END = lazy.pattern(r"[\s,;\"()<>\[\]{}|\u0e00-\uabff\uf900-\U0010ffff]")  # or a script without spaces
_UNSPACED = lazy.pattern(r"[\u0e00-\u0eff\u3000-\u9fff\uff00-\uffef]")
_CLAUSE_END = lazy.pattern(r"[\s。、，・；：！？」』）]")
_LONGEST_CLAUSE = 60  # characters
_LONGEST_WORD = 300  # characters; a longer run is data, and may be cut anywhere
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
_HEAD_SHARE = 0.6
_LONGEST_LINE = 200  # characters, of a line that is kept from the middle
_DEEPEST_JSON = 40
_AROUND_JSON = 400  # characters that a shell's wrapper may put before or after it
_MANY_KEYS = 20  # an object with more, all of them for objects, is a table of rows
# Numbers stay as they were written: a float would round them.
_JSON = json.JSONDecoder(parse_float=orjson.Fragment, parse_int=orjson.Fragment, parse_constant=orjson.Fragment)


def shorten(text: str, max_tokens: int, count: Count, ref: str = "") -> str:
    """At most `max_tokens`, or else the bare marker, which holds `ref`. JSON stays JSON wherever its outline fits."""
    tokens = count(text)
    if tokens <= max_tokens:
        return text
    suffix = f", {ref}" if ref else ""
    if (as_json := _shorten_json(text, max_tokens, count, suffix)) is not None:
        return as_json
    keep = len(text) * max(0, max_tokens - (8 + len(ref) // 2 + 4 * bool(ref))) // tokens
    while keep > 0:
        shorter = _cut(text, keep, suffix)
        if (size := count(shorter)) <= max_tokens:
            return shorter
        keep = min(keep - 1, keep * max(0, max_tokens - 1) * 49 // (size * 50))
    return f"{CUT} {ref}]" if ref else f"{CUT}]"


def conclusion(text: str, max_tokens: int, count: Count) -> str:
    """The last sentences that fit. A closing question, such as an offer of more help, is not the conclusion."""
    closing = sentences(text[-max_tokens * 12 :])
    while len(closing) > 1 and closing[-1].endswith(("?", "？")):
        closing.pop()
    kept: list[str] = []
    while closing and (not kept or count(" ".join([closing[-1], *kept])) <= max_tokens):
        kept.insert(0, closing.pop())
    return shorten(" ".join(kept), max_tokens, count)


def _cut(text: str, keep: int, suffix: str = "") -> str:
    """About `keep` characters of the text, with a marker."""
    lines = text.split("\n")
    rows = {n for n, line in enumerate(lines) if line.startswith('{"') and line.rstrip().endswith("}")}
    kept = _best_lines(lines, keep, rows) if len(lines) > 2 else {}
    if sum(map(len, kept.values())) <= keep // 2 and rows.isdisjoint(kept):  # its lines are too long to choose among
        head = _boundary(text, int(keep * _HEAD_SHARE), -1)
        tail = _boundary(text, len(text) - (keep - head), 1)
        parts, gap = [text[:head].rstrip(), None, text[tail:].lstrip()], "\n" if len(lines) > 1 else " "
        parts = [part for part in parts if part != ""]
    else:
        parts, gap = [kept.get(n) for n in range(len(lines)) if n in kept or n - 1 in kept or n == 0], "\n"
    is_json_lines = 2 * len(rows) > len(lines) and not rows.isdisjoint(kept) and rows - kept.keys()
    return with_gaps(text, parts, gap, suffix, len(rows - kept.keys()) if is_json_lines else 0)


def with_gaps(text: str, parts: list[str | None], gap: str, suffix: str, lost_rows: int = 0) -> str:
    """Join these parts of the text with `gap`. The first None becomes the marker, and each further one a mark."""
    shown = gap.join(filter(None, parts))
    earlier = sum(map(int, _EARLIER_CUT.findall(text))) - sum(map(int, _EARLIER_CUT.findall(shown)))
    lost = f"{lost_rows} items" if lost_rows else f"{len(text) - len(shown) + earlier} chars"
    marks = iter([f"{CUT} {lost}{suffix}]"])
    return gap.join([*(next(marks, GAP) if part is None else part for part in parts), *marks])


def _best_lines(lines: list[str], keep: int, rows: set[int]) -> dict[int, str]:
    """By line number: both ends, then failures, the first line about each file, an outline, and more of the ends.

    `rows` are the lines that are kept whole or not at all.
    """
    kept: dict[int, str] = {}
    used = 0

    def take(numbers: Iterable[int], share: float, whole: bool = False) -> None:
        nonlocal used
        for number in numbers:
            if number not in kept:
                line = lines[number]
                if len(line) > _LONGEST_LINE and not whole and number not in rows:
                    start, end = _boundary(line, _LONGEST_LINE, -1), _boundary(line, len(line) - _LONGEST_LINE, 1)
                    line = GAP + line[end:] if number == len(lines) - 1 else line[:start] + GAP
                if used + len(line) + 1 > share * keep:
                    return
                kept[number] = line
                used += len(line) + 1

    forward, backward = range(len(lines)), range(len(lines) - 1, -1, -1)
    take(backward[:1], 0.5, whole=True)  # a log ends with its summary, and an answer with its question
    take(forward[:1], 0.8, whole=True)
    take((forward[0], backward[0]), 0.9)
    take(forward[:5], 0.15, whole=True)
    take(backward[:5], 0.3, whole=True)
    failures = _first_of_each(lines, lambda line: is_failure_line(line) and line)
    take(failures, 0.8)
    take(_first_of_each(lines, leading_path), 0.95)
    take((near for n in failures for near in range(max(0, n - 1), min(n + 4, len(lines)))), 0.8)
    take(_first_of_each(lines, lambda line: is_declaration(line) and line), 0.8)
    take(forward, 1 - (1 - _HEAD_SHARE) * (1 - used / max(1, keep)), whole=True)
    take(backward, 1, whole=True)
    take(forward, 1, whole=True)
    return kept


def is_failure_line(line: str) -> bool:
    if not _MAY_BE_A_FAILURE.search(line):
        return False
    line = _COLOUR.sub("", line[: 2 * _LONGEST_LINE])
    return bool(_FAILURE.search(line)) and not _SOURCE_CODE.match(line) and not _PASSED.match(line)


def is_declaration(line: str) -> bool:
    return bool(_DECLARATION.match(line))


def starts_with_json(text: str) -> bool:
    """Whether the text is mostly one JSON value, perhaps under a shell's header."""
    start = _JSON_START.search(text, 0, _AROUND_JSON)
    try:
        return bool(start and _JSON.raw_decode(text, start.end())[1] - start.end() > len(text) // 2)
    except (ValueError, RecursionError):
        return False


def _first_of_each(lines: list[str], subject: Callable[[str], object]) -> list[int]:
    first: dict[object, int] = {}
    for number, line in enumerate(lines):
        if found := subject(line[: 2 * _LONGEST_LINE]):
            first.setdefault(found, number)
    return list(first.values())


def _boundary(text: str, index: int, direction: int) -> int:
    """The nearest place in this direction that is not inside a word, a path or a composed character."""
    if _UNSPACED.search(text, max(0, index - 1), index + 1):  # only punctuation shows where a word ends
        for place in range(index, index + direction * _LONGEST_CLAUSE, direction):
            if place in (0, len(text)) or _CLAUSE_END.match(text, place - 1):
                return place
    for ending in (_PATH_END, _WORD_END):  # a path may hold brackets, and any script
        before = ending.split(text[max(0, index - _LONGEST_WORD) : index])[-1]
        after = ending.split(text[index : index + _LONGEST_WORD])[0]
        if len(run := before + after) < _LONGEST_WORD and (ending is _WORD_END or "/" in run or "\\" in run):
            if before and after:
                index += len(after) if direction > 0 else -len(before)
            break
    for _ in range(32):
        if not 0 < index < len(text) or not _is_inside_a_character(text, index):
            break
        index += direction
    return index


def _is_inside_a_character(text: str, index: int) -> bool:
    before, after = text[index - 1], text[index]
    if after in _FLAG_LETTERS:  # a flag is a pair of these
        return (index - len(text[:index].rstrip(_FLAG_LETTERS))) % 2 == 1
    is_modifier = unicodedata.category(after).startswith("M") or "\U0001f3fb" <= after <= "\U0001f3ff"
    return is_modifier or "\u200d" in (before, after)


def _shorten_json(text: str, max_tokens: int, count: Count, suffix: str) -> str | None:
    if not (start := _JSON_START.search(text, 0, _AROUND_JSON)):
        return None
    try:
        document, end = _JSON.raw_decode(text, start.end())
        _dump(document)
    except (ValueError, RecursionError, orjson.JSONEncodeError):
        return None
    before, after = text[: start.end()].lstrip(), text[end:].rstrip()
    if len(after) > _AROUND_JSON or len(before + after) > len(text) // 2:
        return None

    def most_that_fits(version: Callable[[int, Iterator[str]], Any], low: int, high: int) -> str | None:
        best = None
        while low <= high:
            middle = (low + high) // 2
            candidate = before + _dump(version(middle, iter([suffix]))) + after
            # A version that only lost its spaces has no marker, and would be a silent change.
            if CUT in candidate and len(candidate) <= 12 * max_tokens and count(candidate) <= max_tokens:
                best, low = candidate, middle + 1
            else:
                high = middle - 1
        return best

    whole_rows = most_that_fits(lambda rows, suffixes: _first_rows(document, rows, suffixes), 1, max_tokens)
    return whole_rows or most_that_fits(lambda detail, suffixes: _pruned(document, detail, 0, suffixes), 0, 96)


def _dump(document: Any) -> str:
    return orjson.dumps(document).decode()


def _ends(rows: list[Any], most: int, suffixes: Iterator[str]) -> tuple[list[Any], list[str], list[Any]]:
    """The first rows, a marker for those that are left out, and the last. Only the first marker has the suffix."""
    if len(rows) <= most:
        return rows, [], []
    marker = f"{CUT} {len(rows) - most} items{next(suffixes, '')}]"
    return rows[: most - most // 2], [marker], rows[len(rows) - most // 2 :]


def _first_rows(node: Any, most: int, suffixes: Iterator[str], depth: int = 0) -> Any:
    """The outermost lists keep at most this many rows, each of them whole."""
    if isinstance(node, dict) and len(node) > max(most, _MANY_KEYS) and all(type(r) is dict for r in node.values()):
        return dict(islice(node.items(), most)) | {f"{CUT} {len(node) - most} keys{next(suffixes, '')}]": None}
    if isinstance(node, dict) and depth < _DEEPEST_JSON:
        return {key: _first_rows(child, most, suffixes, depth + 1) for key, child in node.items()}
    return [row for part in _ends(node, most, suffixes) for row in part] if isinstance(node, list) else node


def _pruned(node: Any, detail: int, depth: int, suffixes: Iterator[str]) -> Any:
    """More detail keeps deeper levels, longer strings and more items."""
    if isinstance(node, str):
        length = int(24 * 1.12**detail)
        return node if len(node) <= length + 24 else _cut(node, length, next(suffixes, ""))
    if not isinstance(node, dict | list) or not node:
        return node
    if depth > min(detail, _DEEPEST_JSON):
        return f"{CUT} {len(node)} items{next(suffixes, '')}]"
    most = int(1.12 ** max(0, detail - 4))
    if isinstance(node, list):
        head, marker, tail = _ends(node, most, suffixes)
        kept = [_pruned(child, detail, depth + 1, suffixes) for child in head + tail]
        return [*kept[: len(head)], *marker, *kept[len(head) :]]
    most = max(most, 2 + 6 * detail)
    fields = {key: _pruned(child, detail, depth + 1, suffixes) for key, child in islice(node.items(), most)}
    return fields | ({f"{CUT} {len(node) - most} keys{next(suffixes, '')}]": None} if len(node) > most else {})
