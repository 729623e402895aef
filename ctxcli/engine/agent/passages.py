"""Splits the messages of an agent's run into passages, which are kept or cut one by one, and joins the kept ones."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from ctxcli.core import lazy
from ctxcli.engine.agent.tools import Lasting, LastingSpan
from ctxcli.engine.shorten import is_declaration, is_failure_line, starts_with_json, with_gaps

_SHORTEST, _LONGEST = 200, 500  # characters; between them, a passage ends at a blank line or before a declaration
_LONGEST_LINE = 2000  # characters; a text with a longer one is not cut by lines
_TELLING_LINE = 12  # characters; a shorter line, such as `} else {`, is in every file
_LINE_PREFIX = lazy.pattern(r"(?m)^(?:[^\s:]{1,300}?[:-](?=\d+[:-]))?[ \t]{0,8}(?:\d+[→\t:-])?[+-]?[ \t]*")
_WORD = lazy.pattern(r"[\w./@-]{4,300}", re.ASCII)
_PART_OF_A_NAME = lazy.pattern(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_UNLIKE_A_WORD = lazy.pattern(r"[^\W\d]_|[a-z][A-Z]|^[\w-]{2,}\.[a-z]{1,4}$")


@dataclass(frozen=True, slots=True, eq=False)
class Passage:
    text: str
    tokens: int  # an estimate
    names: frozenset[str]  # of files and in code
    words: frozenset[str]  # in lower case, with names split into theirs
    lines: frozenset[str]  # without numbers, indentation and a patch's signs
    failures: int  # lines that report one
    lasting: Lasting | None = None


def passage_of(text: str, tokens: int, lasting: Lasting | None = None) -> Passage:
    failures = sum(map(is_failure_line, text.split("\n")))
    return Passage(text, tokens, names_in(text), words_in(text), telling_lines(text), failures, lasting)


def words_in(text: str) -> frozenset[str]:
    return frozenset([word.lower() for word in set(_PART_OF_A_NAME.findall(text))])


def telling_lines(text: str) -> frozenset[str]:
    return frozenset(line.rstrip() for line in _LINE_PREFIX.sub("", text).split("\n") if len(line) >= _TELLING_LINE)


def names_in(text: str) -> frozenset[str]:
    """Return the identifiers in a text, and each two neighbouring parts of a path, since paths start anywhere."""
    names: set[str] = set()
    for word in set(_WORD.findall(text)):
        parts = word.strip("./-").split("/")
        names.update(map("/".join, pairwise(parts)))
        if _UNLIKE_A_WORD.search(last := parts[-1]):
            is_file = len(last.rpartition(".")[2]) <= 4
            names.update([last] if is_file else filter(_UNLIKE_A_WORD.search, last.split(".")))
    return frozenset(names)


def split(text: str, tokens: int, lasting: Sequence[LastingSpan] = ()) -> tuple[Passage, ...]:
    """Return the passages of a text of so many tokens. None lies partly in a span that lasts."""
    kinds = {span.start: span.kind for span in lasting}
    bounds = sorted({0, len(text), *(bound for span in lasting for bound in (span.start, span.end))})
    return tuple(
        passage_of(piece, 1 + tokens * len(piece) // len(text), kinds.get(start))
        for start, end in pairwise(bounds)
        for piece in _pieces(text[start:end])
    )


def _pieces(text: str) -> Iterator[str]:
    piece = ""
    for line in text.splitlines(keepends=True):
        is_break = len(piece) >= _SHORTEST and (is_declaration(line) or not _LINE_PREFIX.sub("", line).strip())
        if piece and (is_break or len(piece) + len(line) > _LONGEST):
            yield piece
            piece = ""
        if len(line) > _LONGEST_LINE:
            yield from (line[start : start + _LONGEST] for start in range(0, len(line), _LONGEST))
        else:
            piece += line
    if piece:
        yield piece


def is_cut_by_lines(text: str) -> bool:
    """False for JSON, which must stay valid, and for a text with a very long line."""
    return not starts_with_json(text) and all(len(line) <= _LONGEST_LINE for line in text.split("\n"))


def joined(passages: Sequence[Passage], kept: Collection[Passage], ref: str) -> str:
    """Return the kept passages in order, with a marker that holds `ref` in the first gap."""
    runs = groupby(passages, kept.__contains__)
    parts = ["".join([each.text for each in run]).strip("\r\n") if is_kept else None for is_kept, run in runs]
    return with_gaps("".join([each.text for each in passages]), parts, "\n", f", {ref}")
