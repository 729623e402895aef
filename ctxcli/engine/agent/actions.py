"""Reads an agent's steps: what each call did, which results later ones replaced, and what its plan is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxcli.core.transcript import Message
from ctxcli.engine.agent import tools
from ctxcli.engine.agent.tools import Lasting, LastingSpan, ToolTable, ToolUse
from ctxcli.engine.items import Item, ItemKind, is_failure


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A call, or a command in a reply, with its result as it was logged."""

    position: int  # of the item that holds the result
    index: int  # of the result in that item's step
    arguments: str  # empty for a command in a reply
    use: ToolUse
    result: Message
    tokens: int  # of the result
    failed: bool
    lasting: tuple[LastingSpan, ...]
    is_pointer: bool  # the result only says to look at an earlier one

    @property
    def lasts(self) -> Lasting | None:
        """The first claim that the result has on the room, if it has any."""
        return min([span.kind for span in self.lasting], default=None)

    @property
    def lasting_tokens(self) -> int:
        return sum([self.tokens * (span.end - span.start) // (len(self.result.text) or 1) for span in self.lasting])


def actions_in(item: Item, previous: Item, table: ToolTable) -> list[Action]:
    found = []
    for index in item.outputs:
        result = item.step.messages[index]
        if call := item.step.call_of(result):
            arguments, use = call.arguments or "{}", tools.tool_use(call, table)
        else:
            command = tools.command_in(previous.head.text) if item.kind is ItemKind.OBSERVATION else ""
            arguments, use = "", tools.shell_use(command)
        failed = is_failure(result) or tools.is_refusal(result.text)
        is_pointer = tools.is_pointer(use, result.text)
        spans = tools.lasting_spans(use, result.text)
        spans = tuple(span for span in spans if span.kind is Lasting.USERS_WORDS or not (failed or is_pointer))
        found.append(Action(item.position, index, arguments, use, result, item.sizes[index], failed, spans, is_pointer))
    return found


def lasting(done: Sequence[Action]) -> list[Action]:
    """Return the actions whose results outlast files, by their claims and then from the newest.

    Rules and reports that came again later are left out.
    """
    stale = {action for action, _ in outdated(done) if action.use.kind == "read" and _lasts_whole(action)}
    latest: dict[object, Action] = {}
    for action in (action for action in reversed(done) if action.lasting and action not in stale):
        texts = tuple(action.result.text[span.start : span.end] for span in action.lasting)
        latest.setdefault(action if action.lasts is Lasting.USERS_WORDS else texts, action)
    return sorted(latest.values(), key=lambda action: action.lasts or 0)


def _lasts_whole(action: Action) -> bool:
    return action.lasting == ((Lasting.RULES, 0, len(action.result.text)),)


def pointed_at(done: Sequence[Action], pointer: Action) -> Action | None:
    """Return the earlier read or write that has the content to which this result only points."""
    earlier = [
        action
        for action in reversed(done)
        if action.position < pointer.position and action.use.kind in ("read", "write") and not action.is_pointer
        if action.use.target == pointer.use.target and not action.failed
    ]
    return next(
        (action for action in earlier if action.arguments == pointer.arguments), earlier[0] if earlier else None
    )


def outdated(done: Sequence[Action]) -> Iterator[tuple[Action, str]]:
    """Each action whose result a later one has made needless, with the reason, newest first."""
    texts: set[str] = set()
    later: dict[ToolUse, Action] = {}
    renewed: dict[str, Action] = {}
    saw_picture = False
    for action in reversed(done):
        use, result = action.use, action.result
        newer = renewed.get(use.target) if use.kind in ("read", "write", "edit") else None
        newer = newer or (later.get(use) if use.kind == "shell" or (use.kind == "read" and not use.is_part) else None)
        if action.lasts is Lasting.USERS_WORDS or action.is_pointer:
            continue
        if result.media:
            if saw_picture:
                yield action, "an old screenshot"
        elif result.text in texts and not use.changes_files:
            yield action, "a later result repeats it"
        elif newer and (newer.use.kind != "read" or 2 * newer.tokens >= action.tokens):
            yield action, "a later call replaced it"
        saw_picture = saw_picture or bool(result.media)
        texts.add(result.text)
        if use.target and not (action.failed and use.kind != "shell"):
            later.setdefault(use, action)
            if use.kind in ("read", "write") and use.files == (use.target,) and not use.is_part:
                renewed.setdefault(use.target, action)


def current_plan(done: Sequence[Action]) -> list[Action]:
    """The latest whole plan, and the calls that made and updated a list of tasks that is not finished."""
    tasks: list[Action] = []
    unfinished = 0
    for action in done:
        if action.use.kind == "task" and not action.failed:
            tasks.append(action)
            unfinished += action.use.tasks_opened
            if unfinished <= 0:
                tasks, unfinished = [], 0
    plans = [action for action in done if action.use.kind == "plan" and not action.failed]
    return plans[-1:] + tasks


def open_failure(done: Sequence[Action]) -> Action | None:
    """The latest failure, unless the same call has since succeeded."""
    succeeded: set[ToolUse] = set()
    for action in reversed(done):
        if not action.failed:
            succeeded.add(action.use)
        elif action.lasts is not Lasting.USERS_WORDS and action.use not in succeeded:
            return action
    return None
