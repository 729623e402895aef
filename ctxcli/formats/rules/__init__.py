"""What each provider rejects, beyond the broken pairs and empty messages that all of them do."""

from collections.abc import Iterator

from ctxcli.formats.rules import anthropic, gemini, openai
from ctxcli.formats.rules.finding import Finding, entry_numbers, wires_of
from ctxcli.formats.rules.openai import truncates_itself
from ctxcli.pricing import Model
from ctxcli.transcript import Transcript

__all__ = ["Finding", "entry_numbers", "provider_findings", "truncates_itself"]

_RULES = {"chat": openai.chat, "responses": openai.responses, "anthropic": anthropic.rules, "gemini": gemini.rules}
_SPELLINGS = ("system", "developer", "user", "assistant", "tool", "function")


def provider_findings(transcript: Transcript, model: Model) -> Iterator[Finding]:
    if transcript.format == "sharegpt":  # a dataset's format, which is sent to no provider
        return
    api = transcript.envelope.api
    for message in transcript.messages:
        for role in {wire.get("role") for wire in wires_of(message) if isinstance(wire.get("role"), str)}:
            if role and role not in (("user", "model", "function", "system") if api == "gemini" else _SPELLINGS):
                problem = f"the provider does not know the role {role!r}"
                yield Finding("warning", "role-spelling", problem, "ctx trim respells it.", message)
    yield from _RULES[api](transcript, model)
