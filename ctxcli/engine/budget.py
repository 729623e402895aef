"""How many tokens a request may take."""

import math
from dataclasses import dataclass
from functools import cached_property

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript
from ctxcli.engine.settings import Settings
from ctxcli.pricing import Model
from ctxcli.tokens import requests_in
from ctxcli.tokens.meter import Meter, calibration_of

RECENT_BILLS = 50
_RESERVED_OUTPUT = 2000
_EXACT_MARGIN = 256
_ESTIMATE_MARGIN = 0.1
_UNKNOWN_WINDOW = 10_000_000  # larger than any model's

Bills = list[tuple[int, int]]  # the counted and the billed tokens of recorded requests


class FilledByHiddenTokens(CtxError):
    """The window would have room, but for what the requests were billed beyond their logged messages."""


@dataclass(frozen=True)
class Budget:
    """--max-tokens, or else what the window leaves, by the usage that the log has recorded so far.

    Later usage never changes the budget of an earlier request, so it never moves an earlier stable cut.
    """

    transcript: Transcript
    model: Model
    meter: Meter

    def tokens(self, settings: Settings, bills: Bills) -> int:
        """The budget of the request that follows these. It is below 1 if there is no room."""
        if isinstance(settings.max_tokens, int):
            return settings.max_tokens
        if self.model.window is None and settings.max_tokens is None:
            place = self.transcript.place()
            if self.model.warning:
                raise CtxError("there is no budget without --max-tokens", place, f"The cause: {self.model.warning}")
            raise CtxError(f"the window of {self.model.name} is not known", place, "Pass --max-tokens or --window.")
        return self.window_allows(settings, bills)

    def checked(self, settings: Settings, bills: Bills) -> int:
        """The same budget. Raises `CtxError` if there is no room."""
        if (budget := self.tokens(settings, bills)) < 1:
            limit, reserved, margin = self._limits(settings)
            hidden = calibration_of([self._earlier_bills, bills], self.meter).hidden_tokens
            cause = (
                f"a window of {self.model.window:,} leaves no room after {reserved:,} for output, "
                f"a margin of {margin:,} and {hidden:,} hidden tokens"
            )
            error = FilledByHiddenTokens if limit > margin and hidden else CtxError
            raise error(cause, self.transcript.place(), "Lower --reserve-output or --margin, or pass --max-tokens.")
        return budget

    def window_allows(self, settings: Settings, bills: Bills) -> int:
        limit, _, margin = self._limits(settings)
        calibration = calibration_of([self._earlier_bills, bills], self.meter)
        scale = max(1.0, math.ceil(round(calibration.scale * 10, 3)) / 10)
        return int((limit - margin - calibration.hidden_tokens) / scale)

    def _limits(self, settings: Settings) -> tuple[int, int, int]:
        """The most input that the model takes, the tokens reserved for output, and the margin."""
        window = self.model.window or _UNKNOWN_WINDOW
        reserved, margin = settings.reserve_output, settings.margin
        if reserved is None:
            reserved = min(self.transcript.envelope.max_output or _RESERVED_OUTPUT, window // 4)
        limit = min(self.model.max_input or window, window - reserved)
        if margin is None:
            margin = _EXACT_MARGIN if self.meter.exact else int(limit * _ESTIMATE_MARGIN)
        return limit, reserved, margin

    @cached_property
    def _earlier_bills(self) -> Bills:
        """Those of the last context that a compaction or a rewind ended."""
        contexts = (requests_in(steps, self.meter) for steps in reversed(self.transcript.earlier))
        bills = ([(r.tokens, u.input_tokens) for r in made if (u := r.reply.head.log.usage)] for made in contexts)
        return next(filter(None, bills), [])[-RECENT_BILLS:]


def budget_for(transcript: Transcript, model: Model, meter: Meter, settings: Settings) -> int:
    """The budget of the conversation's next request."""
    requests = () if isinstance(settings.max_tokens, int) else requests_in(transcript.steps, meter)
    bills = [(request.tokens, usage.input_tokens) for request in requests if (usage := request.reply.head.log.usage)]
    return Budget(transcript, model, meter).checked(settings, bills[-RECENT_BILLS:])
