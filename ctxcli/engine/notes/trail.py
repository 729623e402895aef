"""The note on a coding agent's run: which calls were made, on what, whether they failed, and the files they found."""

import math
from collections import Counter
from posixpath import basename, dirname

from ctxcli.engine.agent.passages import names_in
from ctxcli.engine.agent.signals import Focus, Signals, recency, value_per_token
from ctxcli.engine.agent.tools import file_names, unescaped
from ctxcli.engine.notes.entries import Entry, IndexedMessage
from ctxcli.engine.notes.records import Record, write_call
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.selection import Selection
from ctxcli.engine.stages.summary import worth_writing
from ctxcli.engine.view import View

_SHARE = 0.2  # of the room
_USEFUL = 600  # tokens, which a trail gets even where that is up to a third of the room
_USERS_FIRST = 1e9  # times the value of the user's words, which go before all else


def trail_room(view: View) -> int:
    return max(0, min(worth_writing(view), max(int(_SHARE * view.room), min(_USEFUL, view.room // 3))))


def trail_values(view: View, selection: Selection) -> dict[Entry, float]:
    """Return the value of each excerpt that the trail could quote."""
    said = selection.values(Matches(), lambda entry: entry.message.is_users)
    values = {entry: entry.cost * value_per_token(own) for entry, own in trail_signals(view, selection).items()}
    return {entry: _USERS_FIRST * value for entry, value in said.items()} | values


def trail_signals(view: View, selection: Selection) -> dict[Entry, Signals]:
    """Return the signals of each call that is gone, each file that was found, and the best answers and records."""
    focus, planning = Focus(view), _planning_tools(view)
    calls = [m for m in reversed(selection.catalogue.messages) if m.is_tool and not _call(m).startswith(planning)]
    answers = selection.values(
        Matches(), lambda e: _is_answer_or_record(e, view) and not _call(e.message).startswith(planning)
    )
    offered: list[_Offer] = [
        *_calls_gone(view, selection, calls, focus),
        *_files_found(view, calls, focus),
        *((entry, entry.excerpt.text, {"trail_answer": 1.0}) for entry in answers),
    ]
    messages = (message for item in view.items for message in item.step.messages)
    texts = (text for message in messages for text in (message.text, *(call.arguments for call in message.calls)))
    shown = set[str]().union(*(view.memo.once(_names, text) for text in texts))
    signals = {}
    for entry, text, own in offered:
        new = view.memo.once(_names, text) - shown
        if new or not entry.number:
            shown |= new
            typed = math.fsum([recency(focus.typed.get(name)) for name in new])
            signals[entry] = own | {
                "trail_age": math.log1p(focus.age(entry.message.position)),
                "trail_size": math.log(entry.cost / 12),
                "trail_new": math.log1p(len(new)),
                "trail_any_new": bool(new),
                "trail_typed": 2 * math.sqrt(typed),
            }
    return signals


_Offer = tuple[Entry, str, Signals]  # with the text that it stands for, and the signals of its kind


def _calls_gone(view: View, selection: Selection, calls: list[IndexedMessage], focus: Focus) -> list[_Offer]:
    """Of calls that are alike, only the latest is offered."""
    changes = {action.position for action in view.history.actions if action.use.changes_files}
    latest: dict[str, IndexedMessage] = {}
    for call in calls:
        latest.setdefault(_call(call).removesuffix(" failed"), call)
    offers: list[_Offer] = []
    for call in (call for call in latest.values() if not selection.is_shown(call.entries[0])):
        files = focus.of_files(view.memo.once(file_names, _call(call)))
        own = {"trail_call": 1.0, "trail_change": call.position in changes}
        offers.append((call.entries[0], _call(call), own | {f"trail_{name}": value for name, value in files.items()}))
    return offers


def _files_found(view: View, calls: list[IndexedMessage], focus: Focus) -> list[_Offer]:
    """Each file is offered once, under the call that listed the most: few calls with many files take least room."""
    opened = ((a, file) for a in view.history.actions if a.use.kind != "search" for file in a.use.files)
    folder_used = {_folder(file): focus.age(action.position) for action, file in opened}
    places: dict[str, Entry] = {}
    times: Counter[str] = Counter()
    last_found: dict[str, int] = {}
    for call in sorted(calls, key=lambda call: -len(call.entries)):
        for entry in call.entries[1:]:
            if isinstance(record := entry.excerpt.part, Record) and record.path and type(record.fields[0][0]) is int:
                file = "".join(map(str, (*record.path, record.fields[0][1]))).removeprefix("./")
                places.setdefault(file, entry)
                times[file] += 1
                last_found[file] = max(call.position, last_found.get(file, 0))
    offers: list[_Offer] = []
    for file, entry in places.items():
        own = {
            "trail_found": 1,
            "trail_found_often": math.log(times[file]),
            "trail_found_lately": 2 * recency(focus.age(last_found[file])),
            "trail_folder_used": 2 * recency(folder_used.get(_folder(file))),
            "trail_listing_size": math.log(len(entry.message.entries)) / 2,
        }
        offers.append((entry, file, own))
    return offers


def _names(text: str) -> frozenset[str]:
    return names_in(unescaped(text))


def _call(message: IndexedMessage) -> str:
    return message.entries[0].excerpt.text


def _planning_tools(view: View) -> tuple[str, ...]:
    """How their calls begin in a note. An old plan there would show finished work as still to do."""
    plans = [action for action in view.history.actions if action.use.kind in ("plan", "task") and not action.use.target]
    calls = (view.history.items[action.position].step.call_of(action.result) for action in plans)
    return tuple({write_call(call.name, call.arguments) for call in calls if call})


def _is_answer_or_record(entry: Entry, view: View) -> bool:
    """Not a remark between calls, which is soon out of date, and not a bare list of names."""
    if not entry.message.is_tool:
        return not (entry.message.is_users or view.history.items[entry.message.position].head.calls)
    return isinstance(record := entry.excerpt.part, Record) and isinstance(record.fields[0][0], str)


def _folder(file: str) -> str:
    """Its own name alone, since a call and a result often start a path from different places."""
    return basename(dirname(file))
