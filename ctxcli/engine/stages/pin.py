import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from ctxcli.core.markers import Note, note_kind
from ctxcli.core.transcript import Step
from ctxcli.engine.apply import apply
from ctxcli.engine.changes import ChangeLog
from ctxcli.engine.edits import AddNote, Edit, Extend
from ctxcli.engine.items import ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.settings import Settings
from ctxcli.engine.stage import Addition
from ctxcli.engine.view import View

_AFTER_THE_PROMPT = f"\n\n{Note.PINNED.value}\n"
# The marker, and the `key: value` lines straight after it, with the indented rest of any value of several lines.
_BLOCK = re.compile(rf"(?:\A|\r?\n\r?\n){re.escape(Note.PINNED.value)}((?:\r?\n(?:[^\n:]*: |  )[^\r\n]*)+)")
_ENTRY = re.compile(r"\n([^\n:]*): [^\r\n]*(?:\r?\n  [^\r\n]*)*")
_LARGEST_STEP = 256  # tokens


@dataclass(frozen=True)
class Pin(Addition):
    """Puts each --pin at the end of the system prompt and again at the very end of the request, since models read the
    middle worst. It joins any strategy when a pin or an --instruction is given.

    A changed pin changes the system prompt, and so breaks the prompt cache. An instruction does not.
    """

    name = "pin"

    def add(self, view: View) -> list[Edit]:
        given = view.settings
        edits: list[Edit] = []
        if lines := _lines(given):
            leading = takewhile(lambda item: item.kind is ItemKind.SYSTEM, view.items)
            prompt = [item for item in leading if not (item.head.ties.anchored and item.head.opaque)]
            block, reason = _AFTER_THE_PROMPT + "\n".join(lines), "pinned facts, in the system prompt"
            alone = AddNote(Note.PINNED, block.lstrip(), reason, "system")
            edits.append(Extend(prompt[-1], block, reason) if prompt else alone)
        if lines or given.instruction:
            edits.append(AddNote(Note.REMINDER, _reminder(lines, given.instruction), "a reminder, at the very end"))
        return edits

    def allowance(self, prompt: View) -> int:
        """An instruction's share is rounded up, so that one of about the same length does not move the cuts."""
        given = prompt.settings
        pins_only = replace(prompt, settings=replace(given, instruction=None))
        tokens = apply(prompt, self.name, self.add(pins_only), ChangeLog()).size - prompt.size
        if not given.instruction:
            return tokens
        step = min(_LARGEST_STEP, 1 << (prompt.target // 32).bit_length())
        return tokens + -(-prompt.memo.note_tokens(Note.REMINDER, _reminder([], given.instruction)) // step) * step

    def without_earlier(self, steps: Sequence[Step], given: Settings, memo: Memo) -> Sequence[Step]:
        """A user can type a reminder's marker, so one goes only if it holds just known pins and this instruction."""
        blocks = (block for step in steps if step.head.is_system for block in _BLOCK.findall(step.head.text))
        listed = [block.strip().splitlines() for block in blocks]
        pins = [[], _lines(given), *(lines[:end] for lines in listed for end in range(1, len(lines) + 1))]
        known = {_reminder(lines, instruction) for lines in pins for instruction in (given.instruction, None)}
        known -= {Note.REMINDER.value} if given.pins or given.instruction else known
        reminders = [step.head.text for step in steps if note_kind(step.head) is Note.REMINDER]
        keys = frozenset(line.partition(": ")[0] for line in "\n".join([*_lines(given), *reminders]).splitlines())
        kept = []
        for previous, step in zip([None, *steps], steps, strict=False):
            head = step.head
            if head.is_system and given.pins and _BLOCK.search(head.text):
                kept += memo.once(_unpinned, step, keys)
            elif not (head.role == "user" and head.text in known and previous and not head.media):
                kept.append(step)
        return kept


def _lines(given: Settings) -> list[str]:
    return ["\n  ".join(f"{key}: {value}".splitlines()) for key, value in given.pins]


def _reminder(lines: list[str], instruction: str | None) -> str:
    return "\n".join([Note.REMINDER.value, *lines, *filter(None, [instruction])])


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
