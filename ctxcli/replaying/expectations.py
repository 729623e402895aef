"""The user's own expectations: text that must be in the request at a turn."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePath

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.files import read_text
from ctxcli.core.transcript import Transcript
from ctxcli.input.json_values import parse_value, split_values

_KEYS = ("conversation", "turn", "text")
_HEADING = re.compile(r'(?:^|(?P<before>[,;\t|])) *"?text"? *(?:$|(?P<after>[,;\t|]))', re.I)
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")  # a spreadsheet or pandas writes 5 as 5.0
_EXAMPLE = 'Write a line such as {"conversation": "chat.jsonl", "turn": 12, "text": "XG20240987"}.'


@dataclass(frozen=True)
class Expectation:
    text: str
    conversation: str | None = None  # None: every conversation
    turn: int | None = None  # None: the last turn
    place: str = ""

    def is_for(self, transcript: Transcript) -> bool:
        return self.conversation in (None, transcript.id, transcript.path, PurePath(transcript.id).name)


def read_expectations(path: Path) -> tuple[Expectation, ...]:
    """JSONL, a JSON array, or CSV with a heading line."""
    found = tuple(_expectation(entry, place) for entry, place in _entries(read_text(path), str(path)))
    if not found:
        raise CtxError("it holds no expectations", str(path), _EXAMPLE)
    return found


def _entries(text: str, name: str) -> Iterator[tuple[object, str]]:
    if text.lstrip().startswith(("[", "{")):
        values = split_values(io.BytesIO(text.encode()), name)
        yield from ((parse_value(value, name)[0], f"{name}:{value.line}") for value in values)
    else:
        try:
            yield from _csv_entries(text, name)
        except csv.Error as error:
            raise CtxError(f"it is neither JSONL nor CSV: {error}", name, _EXAMPLE) from error


def _csv_entries(text: str, name: str) -> Iterator[tuple[object, str]]:
    """The heading is the first line with a `text` column, and what stands beside that word is the delimiter."""
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines):
        if heading := _HEADING.search(line.rstrip("\r\n")):
            delimiter = heading["before"] or heading["after"] or ","
            rows = csv.DictReader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            for row in rows:
                place = f"{name}:{start + rows.line_num}"
                if any(row.pop(None, ())):
                    raise CtxError("it has more cells than headings", place, f"Quote a text that holds {delimiter!r}.")
                if any(cell and cell.strip() for cell in row.values()) and list(row) != list(row.values()):
                    yield row, place
            return
    if text.strip():
        raise CtxError("it has no column headed text", name, "Start a CSV with the line: conversation,turn,text")


def _expectation(entry: object, place: str) -> Expectation:
    if not isinstance(entry, Mapping):
        raise CtxError("an expectation must be an object", place, _EXAMPLE)
    fields = {str(key).strip().lower(): value for key, value in entry.items()}
    absent = [key for key in _KEYS if key not in fields]
    for key in fields:  # other columns are the user's notes, but a misspelt one would quietly widen the expectation
        if key not in _KEYS and get_close_matches(key, absent, cutoff=0.7):
            raise unknown_name("field", key, _KEYS, place)
    values = ["" if fields.get(key) is None else fields[key] for key in _KEYS]
    if any(type(value) not in (str, int, float) for value in values):
        raise CtxError("each field must be text or a whole number", place, _EXAMPLE)
    conversation, turn, text = (str(value).strip() for value in values)
    if not text:
        raise CtxError("the expectation has no text", place, _EXAMPLE)
    number = _WHOLE_NUMBER.fullmatch(turn)
    if turn and not (number and int(number[1])):
        raise CtxError(f"turn must be a number from 1 up, not {turn!r}", place, "Leave it out for the last turn.")
    return Expectation(text, conversation or None, int(number[1]) if number else None, place)
