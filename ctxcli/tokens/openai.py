"""OpenAI's framing, with each tool shown as a TypeScript type. All of it is inferred from billed counts."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctxcli.core.transcript import Call, Envelope, Message, Step, Tool
from ctxcli.pricing.families import Family
from ctxcli.tokens.framing import CountText, Layout, compact, parsed, result_name

_MESSAGE = 4  # the role and the marks around it
_CONSTRAINED = 4  # the mark on a reply that has to follow a schema
_ENFORCED_ONLY = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"})
# Encrypted reasoning grows with the tokens that it holds.
_CIPHER_OVERHEAD, _CIPHER_CHARS_PER_TOKEN = 950, 6.4
_Schema = Mapping[str, Any]
_MOST_EXPANSIONS = 2000  # references can nest so that expanding them all takes exponential time
_DEEPEST = 40


class OpenAiFraming:
    def __init__(self, family: Family, envelope: Envelope) -> None:
        self._envelope = envelope
        self._responses = envelope.api == "responses"
        self._channels = family.maker == "openai" and family.version >= 5  # replies name a channel, as in Harmony
        self._reasons = self._channels or family.is_o_series
        self._call = (9 if self._channels else 3) + self._responses
        self.reply_frame = _MESSAGE + (2 if self._channels else 0)
        if envelope.output_schema and not self._responses:
            self.reply_frame += _CONSTRAINED
        by_default = family.maker == "openai" and family.version >= 5.6
        self.keeps_reasoning = by_default if envelope.replays_reasoning is None else envelope.replays_reasoning

    def message(self, message: Message, step: Step) -> Layout:
        text = "".join(message.texts)
        if message.role == "tool":
            return self._result(text, result_name(message, step), len(step.head.calls) > 1)
        if message.calls:
            return self._calling(text, message.calls)
        frame = self.reply_frame if message.role == "assistant" else _MESSAGE
        return Layout(frame + 1, (text, message.name)) if message.name else Layout(frame, (text,))

    def _result(self, text: str, name: str, parallel: bool) -> Layout:
        if parallel and not self._channels and not self._responses:
            return Layout(_MESSAGE, (f"functions.{name}", compact(text)[1:-1]), Layout(_MESSAGE, (text,)))
        return Layout(_MESSAGE, (f"functions.{name}", text))

    def _calling(self, text: str, calls: tuple[Call, ...]) -> Layout:
        fixed = _MESSAGE + self._call + (self.reply_frame if text else 0)
        if len(calls) == 1:
            value = parsed(calls[0].arguments)
            texts = (text, f"functions.{calls[0].name}", value if isinstance(value, str) else compact(value))
        else:
            uses = [{"recipient_name": f"functions.{c.name}", "parameters": parsed(c.arguments)} for c in calls]
            texts = (text, "multi_tool_use.parallel", compact({"tool_uses": uses}))
        # Compacting is inferred, so a budget never relies on it to go below the text as it was logged.
        return Layout(fixed, texts, Layout(_MESSAGE, (text, *(call.arguments for call in calls))))

    def reasoning(self, message: Message) -> Layout:
        if not (self._responses and self._reasons):
            return Layout(0)
        chars = [max(0, thought.opaque_chars - _CIPHER_OVERHEAD) for thought in message.reasoning]
        return Layout(round(sum(chars) / _CIPHER_CHARS_PER_TOKEN))

    def overhead(self, first: Message | None, count: CountText) -> int:
        envelope = self._envelope
        total = 2 if self._reasons else 3
        sections = []
        if envelope.tools:
            sections.append(tools_text(envelope.tools))
            total += self._tools_constant(first is not None)
            if self._channels and not envelope.tools[0].description:
                total -= 1
            if envelope.forced_tool and not self._channels:
                total += count(f"functions.{envelope.forced_tool}") + 6
        if envelope.output_schema:
            sections.append(_schema_text(envelope.output_schema))
            total += self._schema_constant()
        if not sections:
            return total
        if first is None:
            return total + _MESSAGE + count("\n\n".join(sections))
        system = "".join(first.texts)
        return total + count("\n\n".join([system, *sections])) - count(system)

    def _tools_constant(self, after_system: bool) -> int:
        if not self._responses:
            return 81 + 3 * after_system if self._channels else -1
        if self._channels:
            return (-1 if self._envelope.parallel_calls else 78) + 4 * after_system
        return -7 + 4 * after_system

    def _schema_constant(self) -> int:
        if self._responses:
            return -self._channels - (0 if self._envelope.tools else 3)
        return 0 if self._channels or self._envelope.tools else _CONSTRAINED


def _schema_text(schema: Tool) -> str:
    description = f"// {schema.description}\n" if schema.description else ""
    return f"# Response Formats\n\n## {schema.name}\n\n{description}{compact(_shown(schema.parameters))}"


def _shown(schema: Any, depth: int = 0) -> Any:
    """A schema without the keywords that are enforced while decoding, and so are not shown to the model."""
    if depth > 100:
        return None
    if isinstance(schema, list):
        return [_shown(item, depth + 1) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {key: _shown(value, depth + 1) for key, value in schema.items() if not _is_enforced(key, value)}


def _is_enforced(key: str, value: Any) -> bool:
    """A property may have a keyword's name, but its value is then a schema."""
    return not isinstance(value, dict) and (key in _ENFORCED_ONLY or key in ("required", "additionalProperties"))


def tools_text(tools: Sequence[Tool]) -> str:
    functions = "".join(_function(tool) for tool in tools)
    return f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{functions}}} // namespace functions"


def _function(tool: Tool) -> str:
    schema = tool.parameters or {}
    takes = f"_: {_Types(schema).of(schema, 0)}" if schema.get("properties") else ""
    return f"{_comment(tool.description)}type {tool.name} = ({takes}) => any;\n\n"


def _comment(text: Any) -> str:
    return "".join(f"// {line}\n" for line in str(text or "").split("\n") if line.strip())


def _heading(schema: _Schema) -> str:
    title, description = _comment(schema.get("title")), _comment(schema.get("description"))
    return f"{title}//\n{description}" if title and description else title or description


class _Types:
    def __init__(self, root: _Schema) -> None:
        self._root = root
        self._open: list[str] = []
        self._expansions = 0

    def of(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return "any"
        if isinstance(reference := schema.get("$ref"), str):
            return self._referred(reference, depth)
        if isinstance(values := schema.get("enum"), list):
            return " | ".join(map(compact, values))
        if "const" in schema:
            return compact(schema["const"])
        if isinstance(options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"), list):
            return " | ".join(self.of(option, depth + 1) for option in options)
        kind = schema.get("type")
        if isinstance(kind, list):
            return " | ".join(self.of({**schema, "type": one}, depth + 1) for one in dict.fromkeys(map(str, kind)))
        if isinstance(schema.get("properties"), dict) and schema["properties"] and kind in ("object", None):
            return self._object(schema, depth)
        if kind == "array":
            item = self.of(schema.get("items"), depth + 1)
            return f"{item}[]"
        return "number" if kind == "integer" else str(kind or "any")

    def _referred(self, reference: str, depth: int) -> str:
        self._expansions += 1
        if reference in self._open or self._expansions > _MOST_EXPANSIONS:
            return "any"
        target: Any = self._root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        self._open.append(reference)
        text = self.of(target, depth + 1)
        self._open.pop()
        return text

    def _object(self, schema: _Schema, depth: int) -> str:
        required = schema.get("required") if isinstance(schema.get("required"), list) else ()
        fields = []
        for key, field in schema["properties"].items():
            field = field if isinstance(field, dict) else {}
            declared = f"{key}{'' if key in (required or ()) else '?'}: {self.of(field, depth + 1)}"
            default = field.get("default")
            note = f" // default: {default if isinstance(default, str) else compact(default)}"
            fields.append((_heading(field), declared, note if "default" in field else ""))
        if not any(above or note for above, _, note in fields):
            return f"{_heading(schema)}{{ {', '.join(declared for _, declared, _ in fields)} }}"
        lines = "".join(f"{above}{declared},{note}\n" for above, declared, note in fields)
        return f"{_heading(schema)}{{\n{lines}}}"
