"""Loads an open model's tokenizer and chat template, from files or from the Hugging Face hub."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from ctxcli.core.errors import CtxError, Status, missing_extra
from ctxcli.core.files import read_text
from ctxcli.tokens.template import Template, TemplateRefused
from ctxcli.tokens.tokenizer import Tokenizer, download_refused, well_formed

_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+")
_FindFile = Callable[[str], Path | None]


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
