"""Records what each note had to choose from, and which of its candidates held what a probe needs."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import ctxcli
from benchmarks.retention.probes import Probe
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.signals import Signals, lasting_signals, match_signals
from ctxcli.engine.notes.writing import Draft
from ctxcli.engine.pick import with_required

_CONTENDERS = 2  # times the room: the excerpts that have a fair chance
_SAMPLES = 70, 40  # of those and of the others; an excerpt in a sample stands for those left out


@dataclass
class Choice:
    """One call of `pick`. A group is a candidate with all that it requires, as indexes of candidates."""

    signals: list[Signals]  # of each candidate
    costs: list[int]  # of each candidate
    groups: list[list[int]]
    charges: list[float]  # the tokens that each group stands for
    room: int
    holders: list[list[list[int]]]  # for each need, each set of groups that would keep it
    needs: int  # of the probe, with those that no note has to keep


def choices_of(probes: list[Probe], budget: int, stable: bool) -> list[Choice]:
    """Trim each probe with `auto`, and return the choices that bear on its needs."""
    choices, write = [], Draft.best
    trimmer = ctxcli.Trimmer(max_tokens=budget, model="gpt-4o", stable=stable)

    def record(draft: Draft, reason: str, found: Matches | None = None, wanted: Any = None) -> Any:
        if (choice := _choice(draft, found or Matches(), probe)).holders:
            choices.append(choice)
        return write(draft, reason, found, wanted)

    with mock.patch.object(Draft, "best", record):
        for probe in probes:
            trimmer.trim(probe.messages)
    return choices


def _choice(draft: Draft, found: Matches, probe: Probe) -> Choice:
    selection, chance = draft.selection, random.Random(0)
    messages = [message for item in draft.view.items for message in item.step.messages]
    sent = "\n".join([text for m in messages for text in (m.text, *(call.arguments for call in m.calls))])
    lacking = [need for need in probe.needs if not any(spelling in sent for spelling in need)]
    held = [[entries for spelling in need for entries in _holding(draft, spelling)] for need in lacking]
    values = selection.values(found)
    needed = {entry: 1.0 for ways in held for entries in ways for entry in entries}
    contenders, left = {}, _CONTENDERS * selection.room
    for entry in sorted(values, key=lambda entry: -values[entry] / entry.cost):
        if entry not in needed and (left := left - entry.cost) > 0:
            contenders[entry] = None
    listed = (entry for message in selection.catalogue.messages for entry in message.entries)
    others = [entry for entry in listed if not (entry in needed or entry in contenders or selection.is_shown(entry))]
    shares = dict(needed)
    for entries, most in zip((list(contenders), others), _SAMPLES, strict=True):
        shares |= dict.fromkeys(chance.sample(entries, min(most, len(entries))), max(1.0, len(entries) / most))
    numbers: dict[Entry, int] = {}
    charges: dict[frozenset[int], float] = {}
    group_of = {}
    for entry, candidate in zip(shares, selection.candidates(dict.fromkeys(shares, 1.0)), strict=False):
        members = [each.item for each in with_required(candidate, (), selection.room) if isinstance(each.item, Entry)]
        if group := frozenset([numbers.setdefault(member, len(numbers)) for member in members]):
            charges[group] = charges.get(group, 0) + entry.cost * shares[entry]
            group_of[entry] = group
    index = {group: number for number, group in enumerate(charges)}
    holders = [
        list({frozenset(index[group_of[e]] for e in entries) for entries in ways if group_of.keys() >= set(entries)})
        for ways in held
    ]
    return Choice(
        signals=[_signals(entry, found) for entry in numbers],
        costs=[entry.cost for entry in numbers],
        groups=[sorted(group) for group in charges],
        charges=list(charges.values()),
        room=selection.room,
        holders=[[sorted(way) for way in ways] for ways in holders if ways],
        needs=len(probe.needs),
    )


def _signals(entry: Entry, found: Matches) -> Signals:
    return lasting_signals(entry) | (match_signals(entry, found) if entry.message.number in found.scores else {})


def _holding(draft: Draft, text: str) -> Iterator[list[Entry]]:
    """Yield each run of excerpts that holds the text."""
    for message in draft.selection.catalogue.messages:
        if message.is_tool:
            yield from ([entry] for entry in message.entries if text in entry.excerpt.text)
        elif (start := message.source.line.text.find(text)) >= 0:
            spans = ((entry, part) for entry in message.entries if isinstance(part := entry.excerpt.part, tuple))
            yield [entry for entry, (first, end) in spans if first < start + len(text) and end > start]
