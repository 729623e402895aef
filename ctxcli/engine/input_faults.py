"""Finds what a provider would reject in a conversation as it was given, without checking it all at every turn."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import NO_TIES, Step, Transcript
from ctxcli.engine.changes import Change
from ctxcli.formats.registry import wire_of
from ctxcli.formats.rules import Finding, findings_as_written, provider_findings
from ctxcli.pricing import Model

_OVERLAP = 3  # steps that are checked again with the new ones, since some rules are about neighbours


class InputFaults:
    """After the first turn, it checks the new steps together with those that a rule could relate them to.

    Only if that finds something is the whole conversation checked.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._steps: tuple[Step, ...] = ()
        self._faulty = False
        self._indexed = 0
        self._callers: dict[str, int] = {}  # the first step with each call id
        self._limited: list[int] = []  # the steps with something of which a request may have only so many

    def find(self, transcript: Transcript) -> list[Finding]:
        shared, self._steps = shared_prefix(self._steps, transcript.steps), transcript.steps
        self._indexed = min(self._indexed, shared)
        if not self._faulty and shared > _OVERLAP and not self._suspects(transcript, shared - _OVERLAP):
            return []
        faults = _rejections(provider_findings(transcript, self._model))
        self._faulty = bool(faults)
        return faults

    def _suspects(self, transcript: Transcript, start: int) -> bool:
        steps, cache_mark = transcript.steps, wire_of(transcript.format).cache_mark
        opening = next((index for index, step in enumerate(steps) if not step.head.is_system), 0)
        self._limited = [index for index in self._limited if index < self._indexed]
        related = set(range(opening + 1))
        for index in range(self._indexed, len(steps)):
            if any(m.media or m.ties is not NO_TIES or (m.raw and cache_mark(m)) for m in steps[index].messages):
                self._limited.append(index)
            for call in steps[index].head.calls:
                first = self._callers.get(call.id, index)
                if first >= index or all(earlier.id != call.id for earlier in steps[first].head.calls):
                    first = self._callers[call.id] = index
                if index >= start:
                    related.add(first)
        self._indexed = len(steps)
        earlier = [steps[index] for index in sorted(related.union(self._limited)) if index < start]
        found = _rejections(provider_findings(replace(transcript, steps=(*earlier, *steps[start:])), self._model))
        # The first of the recent steps has lost its true neighbour, and was checked beside it at an earlier turn.
        return any(fault.message is not steps[start].head for fault in found)


def after_writing(
    faults: list[Finding], transcript: Transcript, sent: Sequence[Step], request: Any, model: Model
) -> tuple[list[Change], list[str]]:
    """Which of the input's faults writing the request has mended, and a warning of each kind that is left."""
    left = _rejections(findings_as_written(transcript, request, model))
    kept, unmended = {message.as_read for step in sent for message in step.messages}, {f.problem for f in left}
    mended = [
        Change("repair", "repaired", [fault.message], 0, fault.problem)
        for fault in faults
        if fault.mended and fault.message and fault.message in kept and fault.problem not in unmended
    ]
    one_of_each = {fault.rule: fault for fault in reversed(left)}
    return mended, [f"the provider would reject the request: {f.problem}. {f.fix}" for f in one_of_each.values()]


def _rejections(findings: Iterable[Finding]) -> list[Finding]:
    """Ending on a reply has a caution of its own."""
    return [found for found in findings if found.severity == "error" and found.rule != "prefill"]
