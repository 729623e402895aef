"""Reads the notes that users have stored. Those of version 1 are converted here to the lines of version 2."""

from dataclasses import replace

from ctxcli.core.markers import HEADINGS, HEADINGS_V1, Note, note_of
from ctxcli.engine.notes.layout import DAY, LABEL, Line, parse, read_line


def read_note(text: str) -> list[Line]:
    """The lines of a note of either version. A summary that ctx did not write comes back as one line of prose."""
    note = note_of(text)
    if note is None:
        return [Line("summary", text.strip())]
    text = text.removeprefix(note.value).lstrip(" ")
    title, _, body = text.partition("\n")
    if title.rstrip() in HEADINGS.get(note, ()):
        return parse(body)
    lines = _from_version_1(body if title.rstrip() in HEADINGS_V1.get(note, ()) else text)
    # Version 1 stored its recall notes, which stand after messages that are newer than what they quote.
    return [replace(line, is_recalled=note is Note.RECALL) for line in lines]


def _from_version_1(body: str) -> list[Line]:
    """Version 1 did not indent quotations, and began with facts under guessed labels, which become a summary's."""
    lines: list[Line] = []
    day, in_quotes = "", False
    for text in body.replace("\r\n", "\n").split("\n"):
        line = read_line(text)
        if found := DAY.fullmatch(text):
            day = found[1]
        elif line and line.speaker != LABEL:
            lines.append(replace(line, day=day, after_gap=True))
            in_quotes = True
        elif line and not in_quotes:
            lines.append(Line("summary", line.text))
        elif lines:
            lines[-1] = replace(lines[-1], text=f"{lines[-1].text}\n{text}")
        elif text.strip():
            lines.append(Line("summary", text))
    return lines
