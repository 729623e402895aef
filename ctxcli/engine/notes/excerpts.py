"""Cuts messages, calls and earlier notes into the pieces that a note can quote."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from ctxcli.core import lazy
from ctxcli.core.markers import Note, is_version_1, reference
from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Message
from ctxcli.engine.agent.tools import leading_path, tool_use
from ctxcli.engine.items import Item, ItemKind, is_failure
from ctxcli.engine.notes.classifier import Side, evidence
from ctxcli.engine.notes.layout import LABEL, TOOL, Line, day_of
from ctxcli.engine.notes.records import Record, dump, read_quoted, read_result, records_of, write_call, write_records
from ctxcli.engine.notes.sentences import GAP, LIST_ITEM, Span, sentence_spans
from ctxcli.engine.notes.stored import read_note
from ctxcli.engine.notes.terms import QUOTED, terms
from ctxcli.engine.notes.values import Value, find_values

Count = Callable[[Sequence[str]], list[int]]

SHORT_MESSAGE = 24  # tokens; up to here a message is quoted whole or not at all
_SHORT_LIST = 120  # and a list, so that "the second one" finds all the options
_SHORT_ITEM = 60  # and an item of a longer list, with what is listed under it
_DEEPEST_INDENT = 40
_TINY_SENTENCE = 3  # such as "No.", which stays with its neighbour
_LONGEST_TARGET, _SHORT_FOLDER = 140, 30  # characters
_RETURNED, FAILED = " -> ", " failed"
_QUOTED_CALL = lazy.pattern(
    rf'(\S{{1,80}}?\((?:"(?:\\.|[^"\\])*"|[^"()])*\)(?:{FAILED})?)((?: ref:\w{{8}})*)(?:{_RETURNED}(.+))?'
)


@dataclass(frozen=True, slots=True, eq=False)
class Excerpt:
    """Whole sentences, a call, or one record of a result."""

    text: str
    tokens: int
    terms: dict[str, float]
    values: tuple[Value, ...]
    part: Span | Record | None  # where it stands in its source; None for a call
    parent: int | None = None  # the excerpt of the same source without which this one could be misread
    anchored: bool = False  # it holds a match of one of the user's own patterns
    evidence: float = 0.0  # the classifier's, for spoken words


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """All that one line of a note could hold."""

    line: Line
    excerpts: tuple[Excerpt, ...]
    result: Any = None
    reference: str = ""  # follows a call, with a space before it

    @property
    def tokens(self) -> int:
        return sum([excerpt.tokens for excerpt in self.excerpts])

    def quote(self, chosen: Collection[int]) -> str:
        """The text of its line, with the chosen excerpts and a mark wherever others are left out."""
        parts = [excerpt.part for excerpt in self.excerpts]
        if parts[0] is None:
            records = [part for number in chosen if isinstance(part := parts[number], Record)]
            returned = _RETURNED + write_records(self.result, records) if records else ""
            return self.line.text + self.reference + returned
        pieces = []
        for kept, run in groupby(range(len(parts)), chosen.__contains__):
            spans = [part for number in run if isinstance(part := parts[number], tuple)]
            pieces.append(self.line.text[spans[0][0] : spans[-1][1]] if kept else GAP)
        return " ".join(pieces).replace(f"{GAP} {GAP}", GAP) if len(pieces) > 1 else pieces[0]


def sources_of(
    item: Item, anchors: tuple[str, ...], count: Count, command: str = "", can_fetch: bool = False
) -> list[Source]:
    """What an item offers a note, in order. `command` is the one that an observation answers.

    A call on a file or a shell has a reference, and so has every call where the model `can_fetch`.
    """
    sources = []
    for line, result, text, ref in _contents(item, command, can_fetch):
        found = anchor_matches(text, anchors)
        if line.speaker != TOOL:
            sources.append(spoken_source(line, count, found))
        else:
            sources.append(source := _tool_source(line, result, count, found, ref))
            if lacking := [value for value in found if not any(value in excerpt.text for excerpt in source.excerpts)]:
                sources.append(_tool_source(line, [GAP, *lacking, GAP], count, found))
        labelled = (f"{label}: {value}" for value, label in found.items() if label and line.speaker != LABEL)
        sources += [spoken_source(Line(LABEL, text, line.day), count) for text in labelled]
    return [source for source in sources if source.excerpts]


def anchor_matches(text: str, anchors: tuple[str, ...]) -> dict[str, str | None]:
    """Each value that the user's patterns match, with the name of its group if it has one."""
    matches = (match for pattern in anchors for match in re.finditer(pattern, text) if match[0])
    return {match[match.lastgroup or 0] or match[0]: match.lastgroup for match in matches}


class _Content(NamedTuple):
    line: Line
    result: Any
    text: str  # in which to look for anchors
    reference: str = ""


def _contents(item: Item, command: str, can_fetch: bool) -> Iterator[_Content]:
    """Each line that the item could give."""
    head = item.head
    day = day_of(head.log.timestamp)
    if item.may_be_typed:
        yield _Content(Line("user", head.text.partition("\n")[2], day), None, head.text)
    elif item.note is Note.RECALL and is_version_1(Note.RECALL, head.text):
        yield from (_Content(line, None, line.text) for line in read_note(head.text))
    elif item.note is Note.SUMMARY:
        for line in read_note(head.text):
            quoted = _QUOTED_CALL.fullmatch(line.text) if line.speaker == TOOL else None
            yield (
                _Content(replace(line, text=quoted[1]), read_quoted(quoted[3] or ""), line.text, quoted[2])
                if quoted
                else _Content(line, None, line.text)
            )
    elif item.kind is ItemKind.OBSERVATION or (head.ties.apart and head.text):
        call, records = _call_and_records("output", "", command, head)
        yield _Content(Line(TOOL, call, day), records, head.text, _reference(head.text))
    elif item.kind in (ItemKind.USER, ItemKind.ASSISTANT) and head.role != "tool":
        yield _Content(Line(head.role, head.text, day, head.name or ""), None, head.text)
        for result in item.step.results:
            if made := item.step.call_of(result):
                use = tool_use(made)
                call, records = _call_and_records(made.name, made.arguments, use.target, result)
                hidden = made.arguments if use.changes_files and not is_failure(result) else result.text
                ref = _reference(hidden) if use.target or use.kind in ("skill", "agent") or can_fetch else ""
                yield _Content(Line(TOOL, call, day), records, f"{made.arguments}\n{result.text}", ref)


def _reference(text: str) -> str:
    return f" {reference(text)}" if text.strip() else ""


def _call_and_records(name: str, arguments: str, target: str, result: Message) -> tuple[str, Any]:
    """A call on a file or a shell is named by its target, and only the files that it lists are worth quoting."""
    failed = FAILED * is_failure(result)
    if not target:
        return write_call(name, arguments) + failed, read_result(result.text)
    opening = target.partition("\n")[0]
    opening = opening if len(opening) <= _LONGEST_TARGET else opening[:_LONGEST_TARGET].rpartition(" ")[0]
    call = f"{write_call(name, '')[:-1]}{dump(opening if opening == target else f'{opening} {GAP}')})"
    return call + failed, _FileList.of(result.text)


class _FileList(dict[str, list[str]]):
    """The files in a result, under any long folder that they share. Each is a record of its own."""

    @classmethod
    def of(cls, text: str) -> "_FileList | None":
        files = list(dict.fromkeys(filter(None, map(leading_path, text.split("\n")))))
        folders = [file.split("/")[:-1] for file in files] or [[]]
        folder = "".join(f"{name}/" for name in min(folders)[: shared_prefix(min(folders), max(folders))])
        folder = folder if len(folder) > _SHORT_FOLDER else ""
        return cls({folder or "./": [GAP, *(file.removeprefix(folder) for file in files), GAP]}) if files else None


def spoken_source(line: Line, count: Count, anchored: Collection[str] = ()) -> Source:
    text = line.text
    spans = sentence_spans(text)
    groups = _grouped(text, spans, count([text[start:end] for start, end in spans]))
    side: Side = "assistant" if line.speaker == "assistant" else "user"
    excerpts = []
    for span, tokens, parent in groups:
        said = text[span[0] : span[1]]
        is_anchored = line.speaker == LABEL or any(value in said for value in anchored)
        values = tuple(find_values(said))
        words = terms(said) | dict.fromkeys(QUOTED.findall(said), 1.0)  # what is quoted is meant letter for letter
        excerpts.append(Excerpt(said, tokens, words, values, span, parent, is_anchored, evidence(side, said)))
    return Source(line, tuple(excerpts))


def _grouped(text: str, spans: list[Span], sizes: list[int]) -> list[tuple[Span, int, int | None]]:
    """Joins the sentences that must stay together. Each group has its span, its tokens and its parent."""
    if spans and sum(sizes) <= SHORT_MESSAGE:
        return [((spans[0][0], spans[-1][1]), sum(sizes), None)]
    depths = _depths(text, spans)
    groups: list[tuple[Span, int, int | None]] = []
    above: list[tuple[int, int]] = []  # the depth and the group of each sentence that later ones may hang from
    first = 0
    while first < len(spans):
        depth, end = depths[first], first + 1
        while end < len(spans) and depths[end] > depth:
            end += 1
        if sum(sizes[first:end]) > (_SHORT_ITEM if depth else _SHORT_LIST):
            end = first + 1
        while above and above[-1][0] >= depth:
            above.pop()
        (start, _), tokens = spans[first], sum(sizes[first:end]) + end - first - 1
        if groups and not (depth or depths[first - 1]) and min(tokens, groups[-1][1]) <= _TINY_SENTENCE:
            (start, _), earlier, _ = groups.pop()
            tokens += earlier
        groups.append(((start, spans[end - 1][1]), tokens, above[-1][1] if above else None))
        above.append((depth, len(groups) - 1))
        first = end
    return groups


def _depths(text: str, spans: list[Span]) -> list[int]:
    """How deep in a list each sentence is. One hangs from the last before it that is less deep.

    Prose has depth 0. Then come a numbered item, a bullet, and the later sentences of either, at each indentation.
    """
    depths, of_line = [], 0
    for start, _ in spans:
        before = text[max(text.rfind("\n", 0, start) + 1, start - _DEEPEST_INDENT) : start]
        if before.strip():
            depths.append(of_line and of_line + 2)
            continue
        item = LIST_ITEM.match(text, start)
        is_bullet = item is None or not any(map(str.isalnum, item[0]))
        of_line = 4 * len(before) + 1 + is_bullet if item or (before and of_line) else 0
        depths.append(of_line)
    return depths


def _tool_source(line: Line, result: Any, count: Count, anchored: Collection[str], ref: str = "") -> Source:
    records = records_of(result)
    texts = [line.text, *map(_record_text, records)]
    if isinstance(result, _FileList):
        records = [Record(record.path, (field,)) for record in records for field in record.fields]
        texts = [line.text, *(dump(record.fields[0][1]) for record in records)]
    parents = [None, *(0 if record.parent is None else record.parent + 1 for record in records)]
    said = [line.text.partition("(")[2], *(" ".join([str(value) for _, value in r.fields]) for r in records)]
    sizes = count([line.text + ref, *texts[1:]])
    excerpts = [
        Excerpt(text, tokens, terms(words), tuple(find_values(words)), part, parent, any(v in text for v in anchored))
        for text, tokens, words, part, parent in zip(texts, sizes, said, [None, *records], parents, strict=True)
    ]
    return Source(line, tuple(excerpts), result, ref)


def _record_text(record: Record) -> str:
    """About what the record adds to its line."""
    is_list = isinstance(record.fields[0][0], int)
    fields = dump([value for _, value in record.fields] if is_list else dict(record.fields))
    return "".join([f"{dump(key)}:" for key in record.path[-1:] if isinstance(key, str)]) + fields
