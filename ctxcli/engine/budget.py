"""How many tokens a request may take."""

import math

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Step, Transcript, is_turn
from ctxcli.engine.settings import Settings
from ctxcli.pricing import Model
from ctxcli.tokens import requests_in
from ctxcli.tokens.calibration import Calibration, calibration_of
from ctxcli.tokens.meter import Meter

_RESERVED_OUTPUT = 2000
_EXACT_MARGIN = 256
_ESTIMATE_MARGIN = 0.1
_RECENT_BILLS = 50


class Budget:
    """--max-tokens, or else what the window leaves, by the usage that the log has recorded so far.

    Later usage never changes the budget of an earlier request, so it never moves an earlier stable cut.
    """

    def __init__(self, transcript: Transcript, model: Model, meter: Meter) -> None:
        self._transcript, self._model, self._meter = transcript, model, meter
        self._positions: list[int] = []
        self._bills: list[tuple[int, int]] = []  # the counted and the billed tokens of each recorded request
        self._earlier: list[list[tuple[int, int]]] | None = None
        self._known: Calibration | None = None

    def record(self, reply: Step, position: int, counted: int) -> None:
        """`counted` is the size of the request that the reply answers."""
        if is_turn(reply) and (usage := reply.head.log.usage):
            self._positions.append(position)
            self._bills.append((counted, usage.input_tokens))
            self._known = None

    def rewind(self, length: int) -> None:
        """Forget the replies from this position on."""
        while self._positions and self._positions[-1] >= length:
            del self._positions[-1], self._bills[-1]
            self._known = None

    def tokens(self, options: Settings) -> int:
        """The budget now. It is below 1 if there is no room."""
        if options.max_tokens is not None:
            return options.max_tokens
        limit, _, margin = self._limits(options)
        calibration = self._calibration()
        scale = max(1.0, math.ceil(round(calibration.scale * 10, 3)) / 10)
        return int((limit - margin - calibration.hidden_tokens) / scale)

    def checked(self, options: Settings) -> int:
        """The budget now. Raises `CtxError` if there is no room."""
        if (budget := self.tokens(options)) < 1:
            _, reserved, margin = self._limits(options)
            cause = (
                f"a window of {self._model.window:,} leaves no room after {reserved:,} for output, "
                f"a margin of {margin:,} and {self._calibration().hidden_tokens:,} hidden tokens"
            )
            raise CtxError(cause, self._transcript.place(), "Lower --reserve-output or --margin, or pass --max-tokens.")
        return budget

    def _limits(self, options: Settings) -> tuple[int, int, int]:
        """The most input that the model takes, the tokens reserved for output, and the margin."""
        model = self._model
        if model.window is None:
            place = self._transcript.place()
            if model.warning:
                raise CtxError("there is no budget without --max-tokens", place, f"The cause: {model.warning}")
            raise CtxError(f"the window of {model.name} is not known", place, "Pass --max-tokens or --window.")
        reserved, margin = options.reserve_output, options.margin
        if reserved is None:
            reserved = min(self._transcript.envelope.max_output or _RESERVED_OUTPUT, model.window // 4)
        limit = min(model.max_input or model.window, model.window - reserved)
        if margin is None:
            margin = _EXACT_MARGIN if self._meter.exact else int(limit * _ESTIMATE_MARGIN)
        return limit, reserved, margin

    def _calibration(self) -> Calibration:
        if self._earlier is None:
            contexts = (requests_in(steps, self._meter) for steps in self._transcript.earlier)
            bills = ([(r.tokens, u.input_tokens) for r in made if (u := r.reply.head.log.usage)] for made in contexts)
            self._earlier = [some[-_RECENT_BILLS:] for some in bills if some][-1:]
        if self._known is None:
            self._known = calibration_of([*self._earlier, self._bills[-_RECENT_BILLS:]], self._meter)
        return self._known


def budget_for(transcript: Transcript, model: Model, meter: Meter, options: Settings) -> int:
    """The budget of the conversation's next request."""
    budget = Budget(transcript, model, meter)
    for request in requests_in(transcript.steps, meter) if options.max_tokens is None else ():
        budget.record(request.reply, request.position, request.tokens)
    return budget.checked(options)
