"""From a transcript to the written request, with its figures and warnings, for commands and Python callers alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

from ctxcli import formats
from ctxcli.core.errors import CtxError, Status
from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Step, Transcript
from ctxcli.engine.changes import Change, TrimmedSteps, cannot_fit
from ctxcli.engine.input_faults import InputFaults, after_writing
from ctxcli.engine.memo import Memo
from ctxcli.engine.session import Session
from ctxcli.engine.settings import Settings
from ctxcli.formats.registry import wire_of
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

    @cached_property
    def request(self) -> Any:
        """A list of messages or a record, ready to be sent or printed. It is written when first asked for."""
        return self.write()


class RequestWriter:
    """Makes one conversation's requests. Its format, model and tools must stay those of the first transcript."""

    def __init__(self, transcript: Transcript, model: Model, options: Settings, output: OutputOptions) -> None:
        self.memo = Memo(meter_for(model, transcript.envelope))
        self._model, self._output = model, output
        self._session = Session(transcript, model, self.memo, options)
        self._faults = InputFaults(model)
        self._seen: tuple[Step, ...] = ()
        self._marked: set[Step] = set()  # the steps with a cache breakpoint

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
        if model.warning and options.max_tokens is not None:
            warnings.append(model.warning)
        limit = self._output_limit(transcript, trimmed.tokens, warnings)

        def write() -> Any:
            shown = replace(transcript, steps=_kept_or_marked(transcript.steps, trimmed.steps, marked))
            return formats.write(shown, trimmed.steps, output.shape, output.keep_metadata, limit, model.name)

        marked = self._marked_steps(transcript) if changes else frozenset()
        sent = {step.head.as_read for step in trimmed.steps} if marked else ()
        if lost := sorted((step.head for step in marked if step.head not in sent), key=lambda head: head.line):
            changes = [*changes, Change("repair", "moved", lost, 0, "its cache breakpoint goes to a kept message")]
        if faults := self._faults.find(transcript):  # trimming adds none, so only then is the request read back
            mended, rejections = after_writing(faults, transcript, trimmed.steps, write(), model)
            changes, warnings = changes + mended, warnings + rejections
        before, changed = self.memo.meter.request(transcript.steps), bool(changes or limit)
        figures = (trimmed.budget, before, trimmed.tokens, changed)
        return TrimResult(
            *figures, tuple(changes), tuple(warnings), model, trimmed.steps, write, transcript, self.memo.meter
        )

    def _marked_steps(self, transcript: Transcript) -> frozenset[Step]:
        cache_mark, shared = wire_of(transcript.format).cache_mark, shared_prefix(self._seen, transcript.steps)
        self._marked.difference_update(self._seen[shared:])
        self._seen = transcript.steps
        self._marked.update(s for s in self._seen[shared:] for m in s.messages if m.raw and cache_mark(m))
        return frozenset(self._marked)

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


def _kept_or_marked(logged: Sequence[Step], sent: Sequence[Step], marked: frozenset[Step]) -> tuple[Step, ...]:
    """The logged steps that writing needs to know of: it moves the breakpoints of dropped ones to those that stay."""
    heads = {step.head.as_read for step in sent} if marked else ()
    return tuple([step for step in logged if step.messages[0] in heads or step in marked]) if marked else ()
