"""Runs a format's rules: to report what its provider would refuse, or to repair it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Message, Transcript
from ctxcli.formats.finding import Finding, Phase, Repair, Request, error, raw_entries_of
from ctxcli.formats.records import Origin, read_record
from ctxcli.formats.registry import api_format_of, body_of, entries_key
from ctxcli.pricing import Model


def request_of(transcript: Transcript, model: Model, alternate: bool = False) -> Request:
    return Request(transcript, transcript.steps, body_of(transcript.record), model, alternate)


def findings(request: Request) -> Iterator[Finding]:
    for rule in api_format_of(request.transcript.format).rules:
        yield from rule.find(request)


def findings_as_written(request: Request, written: Any) -> Iterator[Finding]:
    """The findings on the JSON that was written for this request."""
    api_format = api_format_of(request.transcript.format)
    try:
        read = read_record(written, Origin(request.transcript.id), None if api_format.restate else api_format.name)
    except CtxError as fault:
        yield error("no-messages", fault.cause, "Add a user message.")
    else:
        yield from findings(request_of(read, request.model, request.alternate))


def repaired(request: Request, phase: Phase) -> tuple[Request, list[Repair]]:
    """The request after the repairs of this phase, and those repairs. Each rule sees the work of the ones before."""
    made: list[Repair] = []
    for rule in api_format_of(request.transcript.format).rules:
        found = (finding.repair for finding in rule.find(request)) if rule.repairs == phase else ()
        if repairs := {repair.step: repair for repair in found if isinstance(repair, Repair)}:
            steps = [new for old in request.steps for new in (repairs[old].replacement if old in repairs else [old])]
            request = replace(request, steps=steps)
            made += repairs.values()
    return request, made


def entry_numbers(transcript: Transcript) -> dict[Message, int]:
    """Each message's position in the record's list of them, counting from 1."""
    body, messages = body_of(transcript.record), transcript.messages
    listed: Any = body.get(entries_key(body))
    if not isinstance(listed, list):
        listed = list({id(wire): wire for message in messages for wire in raw_entries_of(message)}.values())
    numbers = {id(entry): number for number, entry in enumerate(listed, 1)}
    firsts = ((message, id(wires[0])) for message in messages if (wires := raw_entries_of(message)))
    return {message: numbers[entry] for message, entry in firsts if entry in numbers}
