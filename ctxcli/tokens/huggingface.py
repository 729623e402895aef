"""An open model's tokenizer and chat template, from files or the Hugging Face hub, and the framing that they give."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from ctxcli.core.errors import CtxError, Status, missing_extra
from ctxcli.core.files import read_text
from ctxcli.core.transcript import Envelope, Message, Step
from ctxcli.tokens.framing import CountText, Layout, parsed, spaced
from ctxcli.tokens.tokenizer import Tokenizer, download_refused, well_formed

_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+")
_FindFile = Callable[[str], Path | None]
# Takes messages, tools, and whether to end with the prompt for a reply.
Template = Callable[[Sequence[object], Sequence[object] | None, bool], str]

_ASKED = {"role": "user", "content": "a"}
_ANSWERED = {"role": "assistant", "content": "a"}


@cache
def load(name: str, may_download: bool) -> tuple[Tokenizer, Template | None]:
    """`name` is a tokenizer.json, a folder that holds one, or a name on the hub."""
    try:
        import jinja2  # noqa: F401
        from tokenizers import CompiledTokenizer
        from tokenizers import Tokenizer as Definition
    except ImportError:
        raise missing_extra("--tokenizer with a tokenizer.json or a Hugging Face name", "hf") from None
    path = Path(name).expanduser()
    if path.exists():
        find = _in_folder(path if path.is_dir() else path.parent)
    elif _HUB_NAME.fullmatch(name) and not name.endswith(".json"):
        find = _on_hub(name, may_download)
    else:
        hint = "Give tiktoken:NAME, the path of a tokenizer.json, or a Hugging Face name such as Qwen/Qwen3-8B."
        raise CtxError(f"there is no tokenizer {name!r}", hint=hint)
    vocabulary = path if path.is_file() else find("tokenizer.json")
    if vocabulary is None:
        raise CtxError("it has no tokenizer.json", name)
    definition = read_text(vocabulary)
    try:
        compiled: CompiledTokenizer = Definition.from_str(definition).compile()
    except ValueError as error:
        raise CtxError(f"it is not a tokenizer.json: {error}", name) from error

    def count(texts: Sequence[str]) -> list[int]:
        batch = list(map(well_formed, texts))
        return list(map(len, compiled.encode_batch(batch, add_special_tokens=False, padding=None, truncation=None)))

    return count, _template(name, find)


def _in_folder(folder: Path) -> _FindFile:
    return lambda file: folder / file if (folder / file).is_file() else None


def _on_hub(name: str, may_download: bool) -> _FindFile:
    try:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise missing_extra("--tokenizer with a Hugging Face name", "hf") from None

    if not may_download:
        if not isinstance(cached := try_to_load_from_cache(name, "tokenizer.json"), str):
            raise download_refused(name)
        return _in_folder(Path(cached).parent)

    def find(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file))
        except errors.RepositoryNotFoundError as error:
            hint = "Check the name. For a gated model, set HF_TOKEN."
            raise CtxError(f"Hugging Face has no model {name!r} that you may read", hint=hint) from error
        except Exception as error:  # its network errors share no base class
            if isinstance(error, errors.RemoteEntryNotFoundError) or (
                isinstance(error, errors.EntryNotFoundError) and file != "tokenizer.json"
            ):
                return None
            cause = f"cannot download {file} of {name} ({type(error).__name__})"
            hint = "Check the name and the network, or give the path of a tokenizer.json."
            raise CtxError(cause, hint=hint, status=Status.SERVICE_FAILED) from error

    return find


def _template(name: str, find: _FindFile) -> Template | None:
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    settings = _settings(find("tokenizer_config.json"))
    source = settings.get("chat_template")
    if isinstance(source, list):
        source = next((one.get("template") for one in source if isinstance(one, dict)), None)
    if not source and (file := find("chat_template.jinja")):
        source = read_text(file)
    if not isinstance(source, str):
        return None
    # A template is somebody else's code, so it runs in Jinja's sandbox.
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    marks = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token") and value
    }
    helpers = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    try:
        compiled = jinja.from_string(re.sub(r"{%-? ?(?:end)?generation ?-?%}", "", source), {**marks, **helpers})
    except TemplateError as error:
        raise CtxError(f"its chat template is not valid: {error}", name) from error

    def render(messages: Sequence[object], tools: Sequence[object] | None, prompt: bool) -> str:
        try:
            return compiled.render(messages=messages, tools=tools, add_generation_prompt=prompt)
        except Exception as error:  # a template can fail in any way on messages that it was not written for
            raise TemplateRefused(f"the chat template of {name} failed: {error}") from error

    return render


def _settings(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path))) if path else {}
    except (ValueError, TypeError) as error:
        raise CtxError(f"it is not a JSON object: {error}", str(path)) from error


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


class TemplateRefused(CtxError):
    """The template does not take these messages."""


class TemplateFraming:
    """A message's size is what it adds to a short exchange, since most templates refuse a message on its own."""

    keeps_reasoning = False

    def __init__(self, template: Template, tokenizer: Tokenizer, envelope: Envelope) -> None:
        self._template, self._envelope = template, envelope
        exchanges = ([_ASKED], [_ASKED, _ANSWERED], [_ASKED, _ANSWERED, _ASKED])
        one, two, three, word = tokenizer([*(template(messages, None, False) for messages in exchanges), "a"])
        self._question = three - two
        self._opening = one - self._question  # such as a default system prompt
        self.reply_frame = two - one - word

    def message(self, message: Message, step: Step) -> Layout:
        if message.role != "assistant":
            return self._as_question(message)
        around = self._opening + 2 * self._question
        reply: dict[str, Any] = {"role": "assistant", "content": message.text}
        calls = [{"name": call.name, "arguments": parsed(call.arguments)} for call in message.calls]
        plain = self._template([_ASKED, reply, _ASKED], None, False)
        if calls:
            with suppress(TemplateRefused):
                reply["tool_calls"] = [{"id": "0" * 9, "type": "function", "function": call} for call in calls]
                if (shown := self._template([_ASKED, reply, _ASKED], None, False)) != plain:
                    return Layout(-around, (shown,))
        return Layout(-around, (plain, *map(spaced, calls)))  # the server words calls that the template ignores

    def _as_question(self, message: Message) -> Layout:
        return Layout(-self._opening, (self._template([{"role": "user", "content": message.text}], None, False),))

    def reasoning(self, message: Message) -> Layout:
        return Layout(0, tuple(thought.text for thought in message.reasoning))

    def overhead(self, first: Message | None, count: CountText) -> int:
        messages, counted = [_ASKED], self._question
        if first:
            with suppress(TemplateRefused):
                opened = [{"role": "system", "content": first.text}, _ASKED]
                if first.text.strip() in self._template(opened, None, True):
                    fixed, texts, _ = self._as_question(first)
                    messages, counted = opened, counted + fixed + count(texts[0])
        plain = self._template(messages, None, True)
        declared = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters or {}}
            for tool in self._envelope.tools
        ]
        tools = [{"type": "function", "function": function} for function in declared]
        with suppress(TemplateRefused):
            if tools and (shown := self._template(messages, tools, True)) != plain:
                return count(shown) - counted
        return count(plain) - counted + sum(count(spaced(tool)) for tool in tools)
