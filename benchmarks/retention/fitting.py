"""Fits the weights of `ctxcli.engine.notes.scoring`.

A note takes the best excerpts that fit. Here each is taken with a probability that rises with its score, above a
threshold at which the expected tokens fill the note. The expected share of needs kept is then smooth in the weights.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

import ctxcli
from benchmarks.retention.probes import Probe
from ctxcli.engine.edits import Edit
from ctxcli.engine.notes import scoring
from ctxcli.engine.stages.balance import Balance
from ctxcli.engine.strategies import PRESETS
from ctxcli.engine.view import View

Vector = NDArray[np.float64]

_PENALTY = 2e-4  # on the squared weights; it keeps them from suiting one set
_LINE_TOKENS = 2


@dataclass
class Choice:
    """One note's candidates."""

    features: list[scoring.Features]
    tokens: list[int]
    room: int
    holders: list[list[int]]  # for each need that only the note can keep, the candidates that hold it
    needs: int
    conversation: int


@dataclass(frozen=True)
class _Recorder(Balance):
    """Keeps the view that a note would be written for."""

    views: ClassVar[list[View]] = []

    def note(self, view: View) -> list[Edit]:
        self.views.append(view)
        return []


def choices_of(probes: list[Probe], budget: int) -> list[Choice]:
    """What `auto` has to choose from in each probe."""
    choices = []
    for probe in probes:
        recorder = _Recorder()
        recorder.views.clear()
        stages = [recorder if isinstance(stage, Balance) else stage for stage in PRESETS["auto"].stages]
        ctxcli.trim(probe.messages, strategy=stages, max_tokens=budget, model="gpt-4o")
        if recorder.views and (choice := _choice(recorder.views[-1], probe)).holders:
            choices.append(choice)
    return choices


def _choice(view: View, probe: Probe) -> Choice:
    builder = Balance().builder(view, -view.excess)
    builder.add_essentials()
    builder.add_users_words()
    messages = [message for item in view.items for message in item.step.messages]
    sent = "\n".join([text for m in messages for text in (m.text, *(call.arguments for call in m.calls))])
    sent += "\n".join(line.text for line in builder.lines())
    features, texts, tokens = [], [], []
    for entries, of_request in builder.offers(view.history.catalogue().messages):
        names = {name for entry in entries for name in entry.features}
        features.append(of_request | {name: fmean(e.features.get(name, 0.0) for e in entries) for name in names})
        texts.append(" ".join(entry.excerpt.text for entry in entries))
        tokens.append(sum(entry.excerpt.tokens for entry in entries) + _LINE_TOKENS)
    lacking = [need for need in probe.needs if not any(spelling in sent for spelling in need)]
    holders = [[n for n, text in enumerate(texts) if any(spelling in text for spelling in need)] for need in lacking]
    return Choice(features, tokens, builder.free, list(filter(None, holders)), len(probe.needs), probe.conversation)


class Problem:
    """The choices of one set, as arrays."""

    def __init__(self, choices: list[Choice], names: list[str]) -> None:
        self.features = np.array([[row.get(name, 0) for name in names] for c in choices for row in c.features], float)
        self.tokens = np.array([tokens for choice in choices for tokens in choice.tokens], float)
        self.room = np.array([max(1, choice.room) for choice in choices], float)
        self.owner = np.repeat(np.arange(len(choices)), [len(choice.tokens) for choice in choices])
        starts = np.cumsum([0, *(len(choice.tokens) for choice in choices)])
        needs = [(starts[n] + np.array(held), c.needs) for n, c in enumerate(choices) for held in c.holders]
        self.holder = np.concatenate([held for held, _ in needs])
        self.need = np.repeat(np.arange(len(needs)), [len(held) for held, _ in needs])
        self.worth = np.array([1 / count for _, count in needs]) / len(choices)
        self.threshold = np.zeros(len(choices))

    def kept(self, weights: Vector) -> tuple[float, Vector]:
        """The expected share of the needs that is kept, and its gradient."""
        scores = self.features @ weights
        for _ in range(60):  # Newton's method, from the last thresholds
            taken = expit(scores - self.threshold[self.owner])
            slope = taken * (1 - taken) * self.tokens
            total_slope = np.bincount(self.owner, slope) + 1e-3
            step = np.clip((np.bincount(self.owner, taken * self.tokens) - self.room) / total_slope, -1.5, 1.5)
            moved = np.maximum(self.threshold + step, -30)
            change, self.threshold = np.abs(moved - self.threshold).max(), moved
            if change < 1e-4:
                break
        lost = np.exp(np.bincount(self.need, np.log1p(-taken[self.holder] * (1 - 1e-9))))
        gain = np.bincount(self.holder, (self.worth * lost)[self.need], len(scores)) * taken
        gain -= (np.bincount(self.owner, gain) / total_slope)[self.owner] * slope
        return float(self.worth @ (1 - lost)), gain @ self.features


def fit(problems: list[Problem], start: Vector) -> Vector:
    """The weights with the best geometric mean over the sets, so that no set is given up for the others."""

    def loss(weights: Vector) -> tuple[float, Vector]:
        kept, gradients = map(np.array, zip(*(problem.kept(weights) for problem in problems), strict=True))
        gradient = np.mean(gradients / kept[:, None], axis=0)
        return _PENALTY * weights @ weights - np.mean(np.log(kept)), 2 * _PENALTY * weights - gradient

    return np.array(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x)
