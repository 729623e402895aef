"""The message objects of Python libraries: the providers' SDKs, which are pydantic models, and LangChain.

None of those libraries is imported unless the caller has passed its objects.
"""

import marshal
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import orjson

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import whole_characters
from ctxcli.core.transcript import Json, Message, Step
from ctxcli.formats.content import aligned, as_parts, is_text
from ctxcli.formats.fields import first

_MARSHAL_WITHOUT_REFERENCES = 2
_LANGCHAIN = "langchain_core.messages"
_MEDIA_BLOCKS = ("image", "image_url", "audio", "input_audio", "file", "document", "video")


def plain_copy(value: Any) -> Any:
    """A deep copy, with each SDK or LangChain object as the JSON that stands for it."""
    try:
        return marshal.loads(marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES))
    except ValueError:
        pass
    try:
        return _converted(value)
    except RecursionError:
        raise CtxError("it contains itself, or is nested too many levels deep") from None


def _converted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _converted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_converted(item) for item in value]
    if not hasattr(value, "model_dump") or isinstance(value, type):
        return value
    if _is_langchain(type(value)):
        kind = value.type.removesuffix("MessageChunk").lower()
        return {"type": kind, "data": {**_converted(dict(value)), "type": kind, "artifact": None}}
    unsent = getattr(value, "__api_exclude__", None)
    dumped = value.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=unsent, warnings=False)
    if "stop_reason" in dumped and dumped.get("type") == "message":  # Anthropic's reply, where a message belongs
        return {"role": dumped["role"], "content": _converted(value.content)}
    return dumped


def plain_tools(tools: Any) -> list[Json]:
    """Tool definitions as dicts. They can also be an SDK's objects, or LangChain's tools."""
    if not isinstance(tools, list | tuple):
        raise CtxError(f"tools must be a list, not {type(tools).__name__}")
    plain = [_langchain_tool(tool) if hasattr(type(tool), "tool_call_schema") else plain_copy(tool) for tool in tools]
    if unknown := [type(tool).__name__ for tool in plain if not isinstance(tool, dict)]:
        raise CtxError(f"each of tools must be a definition as the API takes it, not {unknown[0]}")
    return plain


def _langchain_tool(tool: Any) -> Json:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    return convert_to_openai_tool(tool)


def prompt_texts(system: Any) -> tuple[str, ...]:
    """The texts of a system prompt that is given as text, as blocks or as a message."""
    if isinstance(system, str):
        return (whole_characters(system)[0],) if system else ()
    if isinstance(system, list | tuple):
        return tuple(text for block in system for text in prompt_texts(block))
    if not isinstance(held := plain_copy(system), dict):
        raise CtxError(f"system must be text or a list of blocks, not {type(system).__name__}")
    return prompt_texts(first(held, "text", "content", "parts", "data") or "")


def _state_of(value: Any) -> Any:
    """Much quicker than a conversion, and changes whenever that would."""
    if hasattr(value, "__pydantic_extra__"):
        return value.__class__.__name__, value.__dict__, value.__pydantic_extra__
    return dict(value) if isinstance(value, Mapping) else repr(value)


_dumps = partial(orjson.dumps, default=_state_of)


def serialised(value: Any) -> bytes:
    """Bytes that differ for values that read differently."""
    try:
        return _dumps(value)
    except orjson.JSONEncodeError:
        try:
            return marshal.dumps(plain_copy(value), _MARSHAL_WITHOUT_REFERENCES)
        except ValueError:
            return ascii(value).encode()


def fingerprints(entries: Sequence[Any]) -> list[int]:
    """A hash of each entry's content. Python keys its hash afresh in each process, so a collision cannot be planned."""
    try:
        return list(map(hash, map(_dumps, entries)))
    except orjson.JSONEncodeError:
        return list(map(hash, map(serialised, entries)))


def _is_langchain(kind: type) -> bool:
    return _LANGCHAIN in sys.modules and issubclass(kind, sys.modules[_LANGCHAIN].BaseMessage)


def langchain_messages(conversation: Any) -> Sequence[Any] | None:
    """The conversation as LangChain's messages, if it lists any. LangChain also takes dicts and pairs."""
    kinds = set(map(type, conversation)) if _LANGCHAIN in sys.modules and isinstance(conversation, list | tuple) else ()
    if not any(map(_is_langchain, kinds)):
        return None
    library = sys.modules[_LANGCHAIN]
    if library.RemoveMessage in kinds:
        raise CtxError("a RemoveMessage is an instruction to LangGraph, not a message", hint="Pass the graph's state.")
    try:
        return list(conversation) if all(map(_is_langchain, kinds)) else list(library.convert_to_messages(conversation))
    except (ValueError, NotImplementedError) as error:
        raise CtxError(f"LangChain cannot read one of the messages: {str(error).splitlines()[0]}") from error


def as_langchain(steps: Sequence[Step], given: Sequence[Any]) -> list[Any]:
    """The given object for each message that is unchanged, a copy for one that was edited, a new one for a note."""
    written, last_line = [], 0
    for message in (message for step in steps for message in step.messages):
        if message.raw is None:
            written.append(_new_langchain(message))
        elif message.line != last_line or message.original:
            original = written.pop() if message.line == last_line else given[message.line - 1]
            written.append(_edited_langchain(original, message) if message.original else original)
        last_line = message.line
    return written


def _new_langchain(message: Message) -> Any:
    library = sys.modules[_LANGCHAIN]
    if message.role == "tool":
        return library.ToolMessage(message.text, tool_call_id=message.call_id, name=message.name)
    kinds = {"user": library.HumanMessage, "assistant": library.AIMessage}
    return kinds.get(message.role, library.SystemMessage)(message.text)


def _edited_langchain(original: Any, message: Message) -> Any:
    content = message.text if isinstance(original.content, str) else _edited_blocks(original.content, message)
    return original.model_copy(update={"content": content})


def _edited_blocks(content: list[Any], message: Message) -> list[Any]:
    texts = iter(aligned(message.as_read.texts, message.texts))
    blocks: list[str | Json] = []
    for block in as_parts(content):
        if is_text(block):
            if text := next(texts, None):
                blocks.append(text if isinstance(block, str) else {**block, "text": text})
        elif block.get("type") == "tool_result" and block.get("tool_use_id") == message.call_id:
            blocks.append({**block, "content": message.text})
        elif message.media or block.get("type") not in _MEDIA_BLOCKS:
            blocks.append(block)
    return blocks + [{"type": "text", "text": text} for text in texts if text]
