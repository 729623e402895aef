"""Fits the weights of a score by which `pick` chooses.

A candidate's value is its cost times the exponential of its score, plus a second such term if a search found it.
`pick` takes the groups with most value per token. Here each group is taken with a probability that rises with that
density, above a threshold at which the expected tokens fill the room. The expected share of needs kept is then
smooth in the weights.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

from benchmarks.retention.choices import Choice
from ctxcli.engine.notes.signals import MATCH

Vector = NDArray[np.float64]

_PENALTY = 2e-3  # on the squared weights; it keeps them from suiting one set
_SHARPNESS = 3  # of the threshold


class Problem:
    """The choices of one set in one mode, as arrays."""

    def __init__(self, choices: list[Choice], names: list[str]) -> None:
        rows = [[signals.get(name, 0) for name in names] for choice in choices for signals in choice.signals]
        self.signals = np.array(rows, np.float32)
        self.of_match = np.array([name.startswith(MATCH) for name in names])
        self.is_found = self.signals[:, self.of_match].any(axis=1)
        self.costs = np.array([cost for choice in choices for cost in choice.costs], float)
        self.charges = np.array([charge for choice in choices for charge in choice.charges])
        self.room = np.array([max(1, choice.room) for choice in choices], float)
        self.owner = np.repeat(np.arange(len(choices)), [len(choice.groups) for choice in choices])
        self.members = _incidence([c.groups for c in choices], [len(c.costs) for c in choices])
        self.group_costs = self.members @ self.costs
        ways = [[way for need in choice.holders for way in need] for choice in choices]
        self.ways = _incidence(ways, [len(choice.groups) for choice in choices])
        needs = [(len(need), choice.needs) for choice in choices for need in choice.holders]
        self.need = np.repeat(np.arange(len(needs)), [count for count, _ in needs])
        self.worth = np.array([1 / count for _, count in needs])
        self.worth /= self.worth.sum()
        self.threshold = np.zeros(len(choices))

    def kept(self, weights: Vector) -> tuple[float, Vector]:
        """Return the expected share of the needs that is kept, and its gradient."""
        lasting, asked = (
            self.costs * np.exp(np.clip(self.signals @ (weights * part).astype(np.float32), -50, 50).astype(float))
            for part in (~self.of_match, self.of_match)
        )
        asked *= self.is_found
        values = lasting + asked
        totals = self.members @ values
        taken = self._taken(_SHARPNESS * np.log(totals / self.group_costs))
        by_way = np.exp(self.ways @ np.log(taken + 1e-12)) * (1 - 1e-6)
        lost = np.exp(np.bincount(self.need, np.log1p(-by_way)))
        gain = self.ways.T @ ((self.worth * lost)[self.need] * by_way / (1 - by_way)) * (1 - taken)
        slope = taken * (1 - taken) * self.charges  # what one group gains, the threshold takes from the others
        gain -= (np.bincount(self.owner, gain) / (np.bincount(self.owner, slope) + 1e-3))[self.owner] * slope
        by_value = _SHARPNESS * (self.members.T @ (gain / totals))
        gradients = [(by_value * part).astype(np.float32) @ self.signals for part in (asked, lasting)]
        return float(self.worth @ (1 - lost)), np.where(self.of_match, gradients[0], gradients[1])

    def _taken(self, densities: Vector) -> Vector:
        """Return each group's probability. The thresholds are found by Newton's method, from the last ones."""
        for _ in range(60):
            taken = expit(densities - self.threshold[self.owner])
            slope = np.bincount(self.owner, taken * (1 - taken) * self.charges) + 1e-3
            step = np.clip((np.bincount(self.owner, taken * self.charges) - self.room) / slope, -1.5, 1.5)
            moved = np.maximum(self.threshold + step, densities.min() - 10)
            change, self.threshold = np.abs(moved - self.threshold).max(), moved
            if change < 1e-3:
                break
        return taken


def fit(problems: list[Problem], start: Vector, shares: list[float] | None = None, penalty: float = _PENALTY) -> Vector:
    """Return the weights with the best geometric mean over the problems, so that none is given up for the others.

    `shares` says how much each problem counts.
    """

    def loss(weights: Vector) -> tuple[float, Vector]:
        kept, gradients = map(np.array, zip(*(problem.kept(weights) for problem in problems), strict=True))
        gradient = np.average(gradients / kept[:, None], axis=0, weights=shares)
        return penalty * weights @ weights - np.average(np.log(kept), weights=shares), 2 * penalty * weights - gradient

    return np.array(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-6}).x)


def _incidence(blocks: list[list[list[int]]], widths: list[int]) -> csr_array:
    """Return a block-diagonal matrix of ones, given the columns in each row of each block."""
    starts = np.cumsum([0, *widths])
    rows = [[start + column for column in row] for start, block in zip(starts, blocks, strict=False) for row in block]
    columns = [column for row in rows for column in row]
    return csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, rows)])), (len(rows), starts[-1]))
