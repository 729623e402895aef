"""What the caller adds to a request: pins, an instruction, passages and the user's memory.

Pins and memory stand before the history, and so in the cached prefix. The rest is sent once, near the end.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ctxcli.core.markers import Note, note_kind
from ctxcli.core.transcript import Step
from ctxcli.engine.apply import apply
from ctxcli.engine.edits import AddNote, ChangeLog, Edit, Extend
from ctxcli.engine.items import ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.memory import MEMORY_TOKENS, memory_note
from ctxcli.engine.settings import Settings
from ctxcli.engine.view import View

_AFTER_THE_PROMPT = f"\n\n{Note.PINNED.value}\n"
# The marker, and the `key: value` lines straight after it, with the indented rest of any value of several lines.
_BLOCK = re.compile(rf"(?:\A|\r?\n\r?\n){re.escape(Note.PINNED.value)}((?:\r?\n(?:[^\n:]*: |  )[^\r\n]*)+)")
_ENTRY = re.compile(r"\n([^\n:]*): [^\r\n]*(?:\r?\n  [^\r\n]*)*")
_LARGEST_STEP = 256  # tokens


def with_additions(view: View, changelog: ChangeLog) -> View:
    """The view with all that its settings add."""
    settings, held, view = view.settings, view.held, replace(view, held=frozenset())
    if not settings.adds:
        return replace(view, held=held)
    # With --stable the memory note is part of the cached prefix, so nothing but the first question may shape it.
    opening = prompt_of(view) if settings.stable else None
    view = apply(view, "pin", _pins(view), changelog)
    view = apply(view, "docs", settings.pipeline.docs.passages(view), changelog)
    if settings.memory:
        note = memory_note(opening or view, settings.memory, _memory_room(opening or view))
        view = apply(view, "memory", [note] if note else [], changelog)
    return replace(view, held=held)


def prompt_of(view: View) -> View:
    """The system prompt alone, as it stood at the conversation's first request."""
    history = view.history
    prompt = tuple(takewhile(lambda item: item.kind is ItemKind.SYSTEM, history.items))
    return View(prompt, view.target, view.settings, history.before(min(history.length, len(prompt) + 1)))


def allowance(prompt: View) -> int:
    """The most that the additions could take in any request with this system prompt.

    An instruction's share is rounded up, so that one of about the same length does not move a stable cut.
    """
    settings = prompt.settings
    pins = _pins(replace(prompt, settings=replace(settings, instruction=None))) if settings.pins else []
    tokens = apply(prompt, "pin", pins, ChangeLog()).size - prompt.size
    if settings.instruction is not None:
        step = min(_LARGEST_STEP, 1 << (prompt.target // 32).bit_length())
        tokens += -(-prompt.memo.note_tokens(Note.REMINDER, _reminder([], settings.instruction)) // step) * step
    if settings.passages is not None:
        tokens += settings.pipeline.docs.room(prompt)
    return tokens + (_memory_room(prompt) if settings.memory else 0)


def reminder_tokens(settings: Settings, memo: Memo) -> int:
    """The size of a reminder that holds just the pins."""
    return memo.note_tokens(Note.REMINDER, _reminder(_lines(settings), None)) if settings.pins else 0


def _memory_room(view: View) -> int:
    chosen, room = view.settings.memory_tokens, view.room
    return max(0, min(MEMORY_TOKENS, room // 4) if chosen is None else min(chosen, room // 2))


def _pins(view: View) -> list[Edit]:
    settings = view.settings
    edits: list[Edit] = []
    if lines := _lines(settings):
        leading = takewhile(lambda item: item.kind is ItemKind.SYSTEM, view.items)
        prompt = [item for item in leading if not (item.head.ties.anchored and item.head.opaque)]
        block, reason = _AFTER_THE_PROMPT + "\n".join(lines), "pinned facts, in the system prompt"
        alone = AddNote(Note.PINNED, block.lstrip(), reason, "system")
        if prompt or not view.history.envelope.system:  # beside the caller's own prompt, an API may refuse a second
            edits.append(Extend(prompt[-1], block, reason) if prompt else alone)
    if lines or settings.instruction:
        edits.append(AddNote(Note.REMINDER, _reminder(lines, settings.instruction), "a reminder, at the very end"))
    return edits


def _lines(settings: Settings) -> list[str]:
    return ["\n  ".join(f"{key}: {value}".splitlines()) for key, value in settings.pins]


def _reminder(lines: list[str], instruction: str | None) -> str:
    return "\n".join([Note.REMINDER.value, *lines, *filter(None, [instruction])])


def without_earlier_additions(steps: Sequence[Step], settings: Settings, memo: Memo) -> Sequence[Step]:
    """The steps without what an earlier run added, where this run adds it afresh."""
    if not settings.adds or not any("[ctx " in text for step in steps for text in step.messages[0].texts):
        return steps
    replaced = [Note.DOCUMENTS] * bool(settings.passages) + [Note.MEMORY] * bool(settings.memory)
    left = _without_pins(steps, settings, memo)
    left = [item.step for item in memo.items(left) if item.note not in replaced] if replaced else left
    kept = {step.head.as_read for step in left}
    gone = [index for index, step in enumerate(steps) if step.head.as_read not in kept and not step.head.is_system]
    # Where roles alternate, a gap came with each: before a reminder, and after any other note.
    beside = [index + (-1 if note_kind(steps[index].head) is Note.REMINDER else 1) for index in gone]
    gaps = {steps[index] for index in beside if index < len(steps) and steps[index].head.texts == (Note.GAP.value,)}
    return [step for step in left if step not in gaps]


def _without_pins(steps: Sequence[Step], settings: Settings, memo: Memo) -> list[Step]:
    """A user can type a reminder's marker, so one goes only if it holds just known pins and this instruction."""
    blocks = (block for step in steps if step.head.is_system for block in _BLOCK.findall(step.head.text))
    listed = [block.strip().splitlines() for block in blocks]
    pins = [[], _lines(settings), *(lines[:end] for lines in listed for end in range(1, len(lines) + 1))]
    known = {_reminder(lines, instruction) for lines in pins for instruction in (settings.instruction, None)}
    known -= {Note.REMINDER.value} if settings.pins or settings.instruction else known
    reminders = [step.head.text for step in steps if note_kind(step.head) is Note.REMINDER]
    keys = frozenset(line.partition(": ")[0] for line in "\n".join([*_lines(settings), *reminders]).splitlines())
    kept = []
    for previous, step in zip([None, *steps], steps, strict=False):
        head = step.head
        if head.is_system and settings.pins and _BLOCK.search(head.text):
            kept += memo.once(_unpinned, step, keys)
        elif not (head.role == "user" and head.text in known and previous and not head.media):
            kept.append(step)
    return kept


def _unpinned(step: Step, keys: frozenset[str]) -> list[Step]:
    """The system message without the pins of an earlier run, if anything else is left of it.

    A prompt may go on with a line such as `Note: be kind`, so the pins end with the last one whose key is known.
    """

    def rest(block: re.Match[str]) -> str:
        entries = list(_ENTRY.finditer(block[1]))
        pins = entries[:1] + [entry for entry in entries if entry[1] in keys]
        return block[1][pins[-1].end() :] if pins else block[0]

    texts = tuple(text for text in (_BLOCK.sub(rest, text) for text in step.head.texts) if text.strip())
    return [Step((step.head.edited(texts=texts),))] if texts else []
