"""Cline's sessions: `ID.messages.json`, with usage on each reply, beside a manifest that names the folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Json, LogFields, title_from
from ctxcli.formats.apis import chat
from ctxcli.formats.as_chat import logged, to_chat
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, first, identifier, optional, role_of
from ctxcli.formats.format import Application, Folder

_ENTRIES_SAMPLED = 8


def convert(entries: Entries, record: Json) -> Converted:
    manifest = _manifest(entries.path)
    metadata, agent = child(manifest, "metadata"), identifier(record, "agent")
    agent, branch = None if agent == "lead" else agent, identifier(child(metadata, "git"), "branch")
    prompt, model = optional(record, "system_prompt", str), identifier(manifest, "model")
    messages = [logged({"role": "system", "content": prompt}, entries, LogFields())] if prompt else []
    is_metered = any("metrics" in raw for raw in entries)
    for position, raw in enumerate(entries):
        role, log = role_of(raw), LogFields(identifier(raw, "id"), entries.timestamp(raw, "ts"))
        if role == "assistant":
            model = identifier(child(raw, "modelInfo"), "id") or model
            bill_id = f"cline/{log.id}/{log.timestamp}" if log.id and log.timestamp else None  # a fork copies both
            log = replace(log, model=model, usage=entries.usage(raw, "metrics"), agent=agent, branch=branch)
            is_clines_own = is_metered and "metrics" not in raw
            log = replace(log, bill_id=bill_id, billed=not is_clines_own)
        *results, last = to_chat(raw, role, position)
        messages += [*(logged(wire, entries, LogFields()) for wire in results), logged(last, entries, log)]
    typed = (_as_typed(message.text) for message in messages if message.role == "user")
    title = (None if agent else identifier(metadata, "title")) or title_from(typed)
    project = identifier(manifest, "workspace_root", "cwd")
    return Converted([messages], model, identifier(record, "sessionId"), project=project, title=title)


def _as_typed(text: str) -> str:
    return text.partition(">")[2].partition("</user_input>")[0] if text.startswith("<user_input") else text


def _manifest(path: str) -> Json:
    """Empty if the log was moved from its session's folder."""
    if path.endswith(".messages.json"):
        folder = Path(path).absolute().parent
        with suppress(OSError, ValueError):
            if isinstance(manifest := loads((folder / f"{folder.name}.json").read_bytes()), dict):
                return manifest
    return {}


def key_in(record: Json) -> str | None:
    if not isinstance(messages := record.get("messages"), list) or not first(next(iter(messages), None), "ts"):
        return None
    is_own = "origin" in record and "sessionId" in record
    return "messages" if is_own or any(first(raw, "modelInfo") for raw in messages[:_ENTRIES_SAMPLED]) else None


_FOLDER = Folder(
    "~/.cline/data/sessions",
    {"CLINE_SESSION_DATA_DIR": "", "CLINE_DATA_DIR": "sessions", "CLINE_DIR": "data/sessions"},
    ("*/*.messages.json",),
)
FORMAT = Application("cline", chat.FORMAT, convert, key_in=key_in, folder=_FOLDER)
