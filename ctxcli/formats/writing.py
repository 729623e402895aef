"""From steps back to JSON, by patching what was read."""

from collections.abc import Iterable
from typing import Any, Literal

from ctxcli.core.transcript import Json, Step, Transcript
from ctxcli.formats.format import Style
from ctxcli.formats.registry import api_format_of, body_key, body_of, entries_key, format_of

Shape = Literal["array", "record", "request"]


def write(
    transcript: Transcript,
    steps: Iterable[Step],
    shape: Shape | None = None,
    keep_metadata: bool = False,
    max_output: int | None = None,
    model: str | None = None,
) -> list[Json] | Json:
    """`max_output` replaces the output limit. `model` goes into a request whose log names none."""
    shape, api_format = shape or transcript.shape, api_format_of(transcript.format)
    messages = [sent for step in steps for message in step.messages for sent in (*message.ties.unseen, message)]
    body: Json = dict(body_of(transcript.record))
    key = entries_key(body) or api_format.key
    if shape == "request":
        if api_format.restate:
            api_format, messages, body = api_format.restate(transcript, messages, body)
        key, model = api_format.key, transcript.model or model
        named = {api_format.model_key: model} if model and api_format.model_key else {}
        body = api_format.required | named | api_format.request_body(body)
    style = Style(key, keep_metadata, bare=shape == "array", strict=shape == "request", model=transcript.model)
    written: dict[str, Any] = api_format.write(messages, body, style)
    if shape == "array":
        return list(written.get(key, ()))
    body = {name: value for name, value in (body | written).items() if value is not None or name not in written}
    if shape == "request" and isinstance(body.get(key), list):  # plain text for Claude suits either API, given a limit
        body = api_format_of(format_of(body[key], body, key)).required | body
    if max_output is not None:
        body = api_format.with_output_limit(body, max_output)
    outer = body_key(transcript.record) if shape == "record" else None
    return {**transcript.record, outer: body} if outer else body
