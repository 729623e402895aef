"""Refits all that the notes of a chat learn: the classifier, and then the weights of the signals."""

import json
from contextlib import AbstractContextManager
from unittest import mock

import numpy as np

from benchmarks.retention import classifier, made_up
from benchmarks.retention.choices import Choice, choices_of
from benchmarks.retention.fitting import Problem, fit
from benchmarks.retention.probes import Probe
from ctxcli.engine.notes import signals

_PENALTY = 2e-4  # on the squared weights
_MADE_UP_CHATS, _MADE_UP_SHARE = 120, 2.0
_STABLE_SHARE = 0.6  # of a set's share per turn
_BLOCK, _FOLDS = 20, 3  # neighbouring exchanges are often about one topic, so they are held back together


class ChatFit:
    """Trains and saves the classifier, and records every choice that the notes of these sets make in both modes."""

    def __init__(self, sets: dict[str, list[Probe]], budgets: dict[str, int], shares: dict[str, float]) -> None:
        self._recorded: list[tuple[str, list[Choice], float]] = []
        exchanges = classifier.read_exchanges()
        # The made-up chats are of exchanges that the classifier has not seen, or the weights would trust it too much.
        classifier.save(classifier.train([each for n, each in enumerate(exchanges) if n // _BLOCK % _FOLDS]))
        unseen = [each for n, each in enumerate(exchanges) if not n // _BLOCK % _FOLDS]
        for name, probes in made_up.made_up_sets(unseen, _MADE_UP_CHATS).items():
            self._record(name, probes, made_up.BUDGETS[name], shares.get(name, _MADE_UP_SHARE))
        classifier.save(classifier.train(exchanges))
        for name, probes in sets.items():
            self._record(name, probes, budgets[name], shares.get(name, 1.0))
        rows = (row for _, choices, _ in self._recorded for choice in choices for row in choice.signals)
        self._names = sorted({name for row in rows for name in row})
        self._problems = [(name, Problem(choices, self._names), share) for name, choices, share in self._recorded]

    def _record(self, name: str, probes: list[Probe], budget: int, share: float) -> None:
        for stable, factor in ((False, 1.0), (True, _STABLE_SHARE)):
            if share and (choices := choices_of(probes, budget, stable)):
                self._recorded.append((name, choices, share * factor))

    def save(self) -> None:
        signals.WEIGHTS_FILE.write_text(json.dumps(self._weights(), indent=1) + "\n")
        signals.weights.cache_clear()

    def without(self, left_out: str) -> AbstractContextManager[object]:
        """Return a context in which notes use weights that were fitted without this set."""
        return mock.patch.dict(signals.weights(), self._weights(left_out))

    def _weights(self, left_out: str = "") -> signals.Signals:
        used = [(problem, share) for name, problem, share in self._problems if name != left_out]
        start = np.zeros(len(self._names))
        weights = fit([problem for problem, _ in used], start, [share for _, share in used], _PENALTY)
        return {name: round(float(weight), 2) for name, weight in zip(self._names, weights, strict=True)}
