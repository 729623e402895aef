"""The note on a coding agent's run: which calls were made, on what, whether they failed, and the files they found."""

from posixpath import basename, dirname

from ctxcli.engine.agent.actions import actions
from ctxcli.engine.agent.tools import file_names
from ctxcli.engine.notes.entries import Entry, IndexedMessage
from ctxcli.engine.notes.note_room import worth_writing
from ctxcli.engine.notes.records import Record
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.selection import Selection, cost_of
from ctxcli.engine.view import View

_SHARE = 0.15  # of the room
_USEFUL = 600  # tokens, which a trail gets even where that is up to a third of the room
_LATELY = 12  # files opened
_NEARBY = 3  # how much more a found file is worth in the folder of one of those
_FOR_FILES, _FOR_FOUND, _FOR_CALLS = 0.5, 0.8, 0.5  # each of what those before it have left


def trail_room(view: View) -> int:
    return max(0, min(worth_writing(view), max(int(_SHARE * view.room), min(_USEFUL, view.room // 3))))


def trail_values(view: View, selection: Selection) -> dict[Entry, float]:
    """The user's words, a call on each file, the files that were found, the latest calls, then answers and records."""
    shown = {item.position for item in view.items if not item.note}
    done, planning = actions(view), _planning_tools(view)
    listed = reversed(view.history.catalogue(view.settings.anchors).messages)
    calls = [m for m in listed if m.is_tool and not _call(m).startswith(planning)]
    said = [
        text for item in view.items for m in item.step.messages for text in (m.text, *(c.arguments for c in m.calls))
    ]
    named = {name for text in said for name in view.memo.once(file_names, text)}
    changes = {action.position for action in done if action.use.changes_files}
    latest: dict[str, IndexedMessage] = {}
    for call in calls:
        latest.setdefault(_call(call).removesuffix(" failed"), call)
    gone = [call for call in latest.values() if call.position not in shown]
    on_files = []
    for call in sorted(gone, key=lambda call: call.position not in changes):
        files = set(view.memo.once(file_names, _call(call)))
        if files - named:
            named |= files
            on_files.append(call.entries[0])
    answers = selection.values(
        Matches(), lambda e: _is_answer_or_record(e, view) and not _call(e.message).startswith(planning)
    )
    tiers = [
        (_best_first(selection.values(Matches(), lambda entry: entry.message.is_users)), 1),
        (on_files, _FOR_FILES),
        (_files_found(calls, named, _folders_in_use(view)), _FOR_FOUND),
        ([call.entries[0] for call in gone], _FOR_CALLS),
        (_best_first(answers), 1),
        ([call.entries[0] for call in gone], 1),
    ]
    chosen: dict[Entry, None] = {}
    for entries, share in tiers:
        left = selection.room - sum(map(cost_of, chosen))
        chosen |= dict.fromkeys(selection.choose(_in_order([e for e in entries if e not in chosen]), int(share * left)))
    return _in_order(list(chosen))


def _best_first(values: dict[Entry, float]) -> list[Entry]:
    return sorted(values, key=lambda entry: -values[entry] / cost_of(entry))


def _in_order(entries: list[Entry]) -> dict[Entry, float]:
    """Return values by which the first of these is taken first."""
    return {entry: cost_of(entry) / rank**2 for rank, entry in enumerate(entries, 1)}


def _call(message: IndexedMessage) -> str:
    return message.entries[0].excerpt.text


def _planning_tools(view: View) -> tuple[str, ...]:
    """How their calls begin in a note. An old plan there would show finished work as still to do."""
    plans = [action for action in actions(view) if action.use.kind in ("plan", "task")]
    return tuple({f"{call.name}(" for a in plans if (call := view.history.items[a.position].step.call_of(a.result))})


def _is_answer_or_record(entry: Entry, view: View) -> bool:
    """Not a remark between calls, which is soon out of date, and not a bare list of names."""
    if not entry.message.is_tool:
        return not view.history.items[entry.message.position].head.calls
    return isinstance(record := entry.excerpt.part, Record) and isinstance(record.fields[0][0], str)


def _folders_in_use(view: View) -> set[str]:
    opened = [file for action in actions(view) if action.use.kind != "search" for file in action.use.files]
    return {_folder(file) for file in opened[-_LATELY:]}


def _folder(file: str) -> str:
    """Its own name alone, since a call and a result often start a path from different places."""
    return basename(dirname(file))


def _files_found(calls: list[IndexedMessage], named: set[str], in_use: set[str]) -> list[Entry]:
    """Each file that nothing else names. First those that were found often and lately, or in a folder in use."""
    known = "\n".join(named)
    places: dict[str, Entry] = {}
    worth: dict[str, float] = {}
    for call in sorted(calls, key=lambda call: -len(call.entries)):  # few calls with many files take least room
        for entry in call.entries[1:]:
            if isinstance(record := entry.excerpt.part, Record) and record.path and type(record.fields[0][0]) is int:
                file = "".join(map(str, (*record.path, record.fields[0][1]))).removeprefix("./")
                tokens = places.setdefault(file, entry).excerpt.tokens
                worth[file] = worth.get(file, 0) + (calls[0].number + call.number) / tokens
    worth = {file: value * (_NEARBY if _folder(file) in in_use else 1) for file, value in worth.items()}
    return [places[file] for file in sorted(worth, key=lambda file: -worth[file]) if file not in known]
