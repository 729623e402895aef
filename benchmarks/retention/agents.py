"""Fits `ctxcli/engine/agent/weights.json`, from what each cut of a coding run had to choose among.

A cut chooses twice: the passages that stay in place, and then the lines of the note.
"""

import json
import math
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np

import ctxcli
from benchmarks.retention.choices import Choice
from benchmarks.retention.fitting import Problem, fit
from benchmarks.retention.probes import Messages, Probe, text_of
from ctxcli.engine.agent.signals import WEIGHTS_FILE, Piece, Signals, weights
from ctxcli.engine.agent.tools import unescaped
from ctxcli.engine.notes import trail
from ctxcli.engine.notes.records import Record
from ctxcli.engine.notes.selection import Selection
from ctxcli.engine.pick import Candidate
from ctxcli.engine.stages import agent
from ctxcli.engine.view import View

_PENALTY = 2e-3  # on the squared weights
_SERVED = 40  # messages that follow a stable cut before the next

# A candidate's text, tokens and signals, and the numbers of those that it requires.
Option = tuple[str, int, Signals, list[int]]


class AgentFit:
    """The choices of some sets of probes, and the weights that suit them best."""

    def __init__(self, sets: dict[str, list[Probe]], budgets: dict[str, int], shares: dict[str, float]) -> None:
        choices: defaultdict[tuple[str, str], list[Choice]] = defaultdict(list)
        for name, probes in sets.items():
            for kind, choice in choices_of(probes, budgets[name]):
                choices[name, kind].append(choice)
        self._names = sorted({name for own in choices.values() for c in own for row in c.signals for name in row})
        # A kind of choice that few needs depended on counts for less.
        self._problems = [
            (name, Problem(own, self._names), shares.get(name, 1.0) * math.sqrt(len(own)))
            for (name, _), own in choices.items()
        ]

    def weights(self, left_out: Container[str] = ()) -> Signals:
        problems, shares = zip(*(each for name, *each in self._problems if name not in left_out), strict=True)
        fitted = fit(list(problems), np.zeros(len(self._names)), list(shares), _PENALTY)
        return {name: round(float(weight), 2) for name, weight in zip(self._names, fitted, strict=True)}

    def save(self) -> None:
        WEIGHTS_FILE.write_text(json.dumps(self.weights(), indent=1) + "\n")
        weights.cache_clear()

    def without(self, left_out: str) -> AbstractContextManager[object]:
        """Return a context in which cuts use weights that were fitted without this set."""
        return mock.patch.dict(weights(), self.weights({left_out}))


def choices_of(probes: list[Probe], budget: int) -> Iterator[tuple[str, Choice]]:
    """Trim each probe, and yield its choices with the name of their kind.

    The needs are first the probe's own, and then also those of the next probes, as a stable cut has to serve them.
    """
    trimmer = ctxcli.Trimmer(max_tokens=budget, model="gpt-4o")
    for number, probe in enumerate(probes):
        offers = _offers(trimmer, probe.messages)
        size, later = len(probe.messages), []
        for other in probes[number + 1 :]:
            if not size < len(other.messages) <= size + _SERVED or other.messages[size - 1] is not probe.messages[-1]:
                break
            since = text_of(other.messages[size:])
            later += [need for need in other.needs if not any(spelling in since for spelling in need)]
        for horizon, needs in (("next", probe.needs), ("later", later)):
            for kind, (options, room, shown) in offers.items():
                if (choice := _choice(options, room, shown, needs)).holders:
                    yield f"{kind}, {horizon}", choice


def _offers(trimmer: ctxcli.Trimmer, messages: Messages) -> dict[str, tuple[list[Option], int, str]]:
    """Return the options of each choice, its room, and the text that the request shows whatever is chosen."""
    offers = {}
    candidates, trail_signals = agent.candidates, trail.trail_signals

    def record_passages(view: View, steps: Any, room: int) -> Any:
        made: dict[Piece, Candidate[Piece]] = candidates(view, steps, room)
        numbers = {piece: n for n, piece in enumerate(piece for piece in made if math.isfinite(made[piece].value))}
        # A passage's own frame, which it requires first, is paid for by all of its step's passages together.
        options = [
            (p.passage.text, p.passage.tokens, p.signals, [numbers[each] for each in p.requires[1:] if each in numbers])
            for p in numbers
        ]
        staying = [piece for piece in made if piece not in numbers]
        room -= sum([made[piece].cost for piece in staying])
        targets = [action.use.target.partition("\n")[0] for action in view.history.actions]  # left to the note
        offers["passages"] = options, room, "\n".join([*targets, *(piece.passage.text for piece in staying)])
        return made

    def record_trail(view: View, selection: Selection) -> Any:
        signals = trail_signals(view, selection)
        listed = dict.fromkeys([*signals, *(entry.message.entries[0] for entry in signals if entry.message.is_tool)])
        numbers, options = {entry: number for number, entry in enumerate(listed)}, []
        for entry in listed:
            is_record = isinstance(entry.excerpt.part, Record)
            text = entry.message.source.quote({entry.number}) if is_record else entry.excerpt.text
            call = [numbers[entry.message.entries[0]]] if is_record else []
            options.append((text, entry.cost, signals.get(entry, {"trail_call_again": 1}), call))
        said = [message for item in view.items for message in item.step.messages]
        shown = "\n".join([text for m in said for text in (m.text, *(call.arguments for call in m.calls))])
        offers["trail"] = options, selection.room, shown
        return signals

    with (
        mock.patch.object(agent, "candidates", record_passages),
        mock.patch.object(trail, "trail_signals", record_trail),
    ):
        notes = [message for message in trimmer.trim(messages) if str(message["content"]).startswith("[ctx summary]")]
    if "passages" in offers:
        options, room, shown = offers["passages"]
        offers["passages"] = options, room, f"{shown}\n{text_of(notes)}"
    return offers


def _choice(options: list[Option], room: int, shown: str, needs: list[list[str]]) -> Choice:
    spelled = ({*need, *map(unescaped, need)} for need in needs)
    lacking = [need for need in spelled if not any(spelling in shown for spelling in need)]
    holders = [
        [[number] for number, (text, *_) in enumerate(options) if any(spelling in text for spelling in need)]
        for need in lacking
    ]
    costs = [cost for _, cost, _, _ in options]
    return Choice(
        signals=[signals for _, _, signals, _ in options],
        costs=costs,
        groups=[[number, *required] for number, (*_, required) in enumerate(options)],
        charges=list(map(float, costs)),
        room=room,
        holders=[ways for ways in holders if ways],
        needs=len(needs),
    )
