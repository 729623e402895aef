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
from ctxcli.engine.notes.selection import cost_of
from ctxcli.engine.notes.signals import RequestSignals, Signals, excerpt_signals
from ctxcli.engine.notes.writing import Draft
from ctxcli.engine.pick import with_required

_CONTENDERS = 2  # times the room; of the groups that rank lower, only a sample is recorded
_SAMPLED = 0.1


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
    shares, left = {}, _CONTENDERS * selection.room
    for entry in sorted(values, key=lambda entry: -values[entry] / cost_of(entry)):
        if (left := left - cost_of(entry)) > 0:
            shares[entry] = 1.0
    shares |= {entry: 1.0 for ways in held for entries in ways for entry in entries}
    others = [
        e for m in selection.catalogue.messages for e in m.entries if e not in shares and not selection.is_shown(e)
    ]
    shares |= {entry: 1 / _SAMPLED for entry in others if chance.random() < _SAMPLED}
    numbers: dict[Entry, int] = {}
    charges: dict[frozenset[int], float] = {}
    group_of = {}
    for entry, candidate in zip(shares, selection.candidates(dict.fromkeys(shares, 1.0)), strict=False):
        members = [each.item for each in with_required(candidate, (), selection.room) if isinstance(each.item, Entry)]
        if group := frozenset([numbers.setdefault(member, len(numbers)) for member in members]):
            charges[group] = charges.get(group, 0) + cost_of(entry) * shares[entry]
            group_of[entry] = group
    index = {group: number for number, group in enumerate(charges)}
    holders = [
        list({frozenset(index[group_of[e]] for e in entries) for entries in ways if group_of.keys() >= set(entries)})
        for ways in held
    ]
    request = RequestSignals(selection.catalogue, found)
    return Choice(
        signals=[excerpt_signals(entry) | request.of(entry) for entry in numbers],
        costs=[cost_of(entry) for entry in numbers],
        groups=[sorted(group) for group in charges],
        charges=list(charges.values()),
        room=selection.room,
        holders=[[sorted(way) for way in ways] for ways in holders if ways],
        needs=len(probe.needs),
    )


def _holding(draft: Draft, text: str) -> Iterator[list[Entry]]:
    """Yield each run of excerpts that holds the text."""
    for message in draft.selection.catalogue.messages:
        if message.is_tool:
            yield from ([entry] for entry in message.entries if text in entry.excerpt.text)
        elif (start := message.source.line.text.find(text)) >= 0:
            spans = ((entry, part) for entry in message.entries if isinstance(part := entry.excerpt.part, tuple))
            yield [entry for entry, (first, end) in spans if first < start + len(text) and end > start]
