"""Fits a meter's counts to the usage that a log records."""

from dataclasses import dataclass
from itertools import pairwise

from ctxcli.core.transcript import Transcript
from ctxcli.tokens.meter import Meter, requests_in

# Tokenizers differ by less than this. A wider gap is text that was sent but not logged, or logged but not sent.
_LOWEST_SCALE, _HIGHEST_SCALE = 0.6, 1.7
_NOISE = 0.1  # the share of a request that an estimate may miss by, with nothing hidden
_ENOUGH_GROWTH = 200  # tokens


@dataclass(frozen=True, slots=True)
class Calibration:
    """The provider bills about `scale` times the meter's count, plus `hidden_tokens`."""

    scale: float = 1.0
    hidden_tokens: int = 0


def calibrate(transcript: Transcript, meter: Meter) -> Calibration:
    """Growth between turns gives the scale. What the newest recorded request has beyond that is hidden."""
    series = [
        [
            (reply.head.log.sent_tokens or tokens, usage.input_tokens)
            for reply, _, tokens in requests_in(steps, meter)
            if (usage := reply.head.log.usage)
        ]
        for steps in transcript.contexts
        if any(step.head.log.usage for step in steps)
    ]
    return calibration_of(series, meter)


def calibration_of(series: list[list[tuple[int, int]]], meter: Meter) -> Calibration:
    """From the counted and the billed tokens of each recorded request, in a list for each context."""
    if not (series := [points for points in series if points]):
        return Calibration()
    counted, billed = series[-1][-1]
    if meter.exact or not counted:
        return Calibration(1.0, max(0, billed - counted))
    scale = _growth_ratio(series)
    hidden = billed - round(scale * counted)
    if hidden > _NOISE * billed:
        return Calibration(scale, hidden)
    return Calibration(billed / counted if billed >= _LOWEST_SCALE * counted else scale)


def _growth_ratio(series: list[list[tuple[int, int]]]) -> float:
    """The median of billed growth over counted growth, weighted by size, so that unlogged insertions do not sway it."""
    steps = ((c2 - c1, b2 - b1) for points in series for (c1, b1), (c2, b2) in pairwise(points))
    ratios = sorted(
        (billed / counted, counted)
        for counted, billed in steps
        if counted > 0 and _LOWEST_SCALE <= billed / counted <= _HIGHEST_SCALE
    )
    growth = sum(weight for _, weight in ratios)
    if growth < _ENOUGH_GROWTH:
        return 1.0
    passed = 0
    for ratio, weight in ratios:
        if 2 * (passed := passed + weight) >= growth:
            return ratio
    return 1.0
