"""From a transcript to the written request, with its figures and warnings, for commands and Python callers alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

from ctxcli import formats
from ctxcli.core.errors import CtxError, Status
from ctxcli.core.transcript import Step, Transcript
from ctxcli.engine.edits import Change, TrimmedSteps, cannot_fit
from ctxcli.engine.memo import Memo
from ctxcli.engine.session import Session
from ctxcli.engine.settings import Settings
from ctxcli.engine.thinking import SentRequests
from ctxcli.formats.cache_marks import with_breakpoints
from ctxcli.formats.finding import Finding, Request
from ctxcli.formats.rules import findings, findings_as_written, request_of
from ctxcli.pricing import Model
from ctxcli.tokens import meter_for
from ctxcli.tokens.meter import Meter

if TYPE_CHECKING:
    from ctxcli.memory.remembering import Remembering

_NEARLY_FULL = 0.9  # of the window
_MOST_OF_THE_BUDGET = 0.5


@dataclass(frozen=True)
class OutputOptions:
    shape: Literal["array", "record", "request"] | None = None
    keep_metadata: bool = False
    clamp_output: bool = False


@dataclass(frozen=True)
class TrimResult:
    """A trimmed request, and what was done to make it."""

    budget: int
    tokens_before: int
    tokens: int
    changed: bool  # False if the input can be sent as it is, log fields aside
    changes: tuple[Change, ...] = field(repr=False)
    warnings: tuple[str, ...]
    model: Model = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)
    write: Callable[[], Any] = field(repr=False, compare=False)
    transcript: Transcript = field(repr=False, compare=False)  # the untrimmed request
    meter: Meter = field(repr=False, compare=False)
    sent_once: tuple[int, ...] = field(repr=False)  # the indexes of the steps that the next request will lack

    @cached_property
    def request(self) -> Any:
        """A list of messages or a record, ready to be sent or printed. It is written when first asked for."""
        return self.write()


class RequestWriter:
    """Makes one conversation's requests. Its format, model and tools must stay those of the first transcript."""

    def __init__(
        self,
        transcript: Transcript,
        model: Model,
        options: Settings,
        output: OutputOptions,
        sent: SentRequests | None = None,
    ) -> None:
        self.memo = Memo(meter_for(model, transcript.envelope))
        self._model, self._output = model, output
        self._session = Session(transcript, model, self.memo, options, sent)

    def trim(self, transcript: Transcript, options: Settings, remembering: "Remembering | None") -> TrimResult:
        """Raises `CtxError` with status 1 if what must stay is too large."""
        model, output, warnings = self._model, self._output, list[str]()
        if remembering:
            options = remembering.exchange(transcript, self.memo, options, warnings.append)
        trimmed = self._session.trim(transcript.steps, options)
        if not trimmed.fits:
            raise cannot_fit(trimmed, transcript.place())
        if not trimmed.steps:
            cause = "nothing is left to send, as every message is empty or a result without its call"
            raise CtxError(cause, transcript.place(), "ctx check lists them.", Status.REFUSED)
        changes = trimmed.changelog.changes
        warnings += trimmed.changelog.warnings + self._cautions(transcript, trimmed)
        if model.warning and isinstance(options.max_tokens, int):
            warnings.append(model.warning)
        if (
            model.assumed
            and not isinstance(options.max_tokens, int)
            and (options.max_tokens or trimmed.tokens > trimmed.budget // 2)
        ):
            warnings.append(
                f"the log names no model, so the window and prices of {model.name} are assumed; pass --model"
            )
        limit = self._output_limit(transcript, trimmed.tokens, warnings)

        request = replace(request_of(transcript, model, options.alternate), steps=trimmed.steps, once=self.memo.once)
        request, marked = with_breakpoints(request, trimmed.sent_once) if changes else (request, [])
        if marked:
            changes = [
                *changes,
                Change("repair", "moved", marked, 0, "a cache breakpoint goes to a message that lasts"),
            ]

        @cache
        def write() -> Any:
            return formats.write(
                request.transcript, request.steps, output.shape, output.keep_metadata, limit, model.name
            )

        mended, rejections = _checked(request, trimmed.steps, write, bool(changes))
        changes, warnings = changes + mended, warnings + rejections
        before, changed = self.memo.meter.request(transcript.steps), bool(changes or limit)
        figures = (trimmed.budget, before, trimmed.tokens, changed)
        return TrimResult(
            *figures,
            tuple(changes),
            tuple(warnings),
            model,
            trimmed.steps,
            write,
            transcript,
            self.memo.meter,
            trimmed.sent_once,
        )

    def _output_limit(self, transcript: Transcript, tokens: int, warnings: list[str]) -> int | None:
        """A lower limit for the reply, if one is wanted. Otherwise it warns where the window is nearly full."""
        window, asked = self._model.window, transcript.envelope.max_output or 0
        if not window:
            return None
        free = max(0, window - tokens)
        if self._output.clamp_output and asked > free > 0:
            warnings.append(f"lowered the output limit from {asked:,} to {free:,} tokens, which is all that fits")
            return free
        if tokens > _NEARLY_FULL * window or asked > free:
            hint = "; --clamp-output lowers the record's limit to that" if asked > free > 0 else ""
            share = f"{tokens / window:.0%} of the {window:,}-token window"
            warnings.append(f"the request takes {share}, so {free:,} tokens of output still fit{hint}")
        return None

    def _cautions(self, transcript: Transcript, trimmed: TrimmedSteps) -> list[str]:
        cautions, last = [], trimmed.steps[-1]
        prompt = sum(map(sum, self.memo.meter.steps(list(takewhile(lambda s: s.head.is_system, transcript.steps)))))
        if prompt > _MOST_OF_THE_BUDGET * trimmed.budget:
            cautions.append(f"the system prompt takes {prompt:,} of the {trimmed.budget:,} tokens in the budget")
        if last.unanswered:
            cautions.append("the request ends on a tool call that has no result yet")
        elif last.messages[-1].role == "assistant":
            cautions.append("the request ends on an assistant message; add the next user message before sending it")
        return cautions


def _checked(
    request: Request, sent: Sequence[Step], write: Callable[[], Any], changed: bool
) -> tuple[list[Change], list[str]]:
    """The faults that writing the request mends, and a warning of each kind of fault that the written request has."""
    logged = request.transcript.steps
    kept = {message.as_read for step in sent for message in step.messages} if changed else None
    # A fault between neighbours is the log's own only where the trim has left the step before it.
    pairs = zip((None, *logged), logged, strict=False)
    steps = (
        [step for before, step in pairs if step.head in kept and (not before or before.head in kept)]
        if kept
        else logged
    )
    faults = _rejections(findings(replace(request, steps=steps))) if steps else []
    left = _rejections(findings_as_written(request, write())) if changed or faults else []
    unmended = {fault.problem for fault in left}
    mended = [
        Change("repair", "repaired", [fault.message], 0, fault.problem)
        for fault in faults
        if fault.repair == "on writing" and fault.message and fault.problem not in unmended
    ]
    one_of_each = {fault.rule: fault for fault in reversed(left)}
    return mended, [f"the provider would reject the request: {f.problem}. {f.fix}" for f in one_of_each.values()]


def _rejections(found: Iterable[Finding]) -> list[Finding]:
    """Ending on a reply has a caution of its own."""
    return [finding for finding in found if finding.severity == "error" and finding.rule != "prefill"]
