"""Reads an agent's steps: what each call did, which results later ones replaced, and what its plan is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxcli.core.transcript import Message
from ctxcli.engine.agent.tools import ToolTable, ToolUse, command_in, is_refusal, is_users_words, shell_use, tool_use
from ctxcli.engine.items import Item, ItemKind, is_failure
from ctxcli.engine.view import View


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A call, or a command in a reply, with its result as it was logged."""

    position: int  # of the item that holds the result
    index: int  # of the result in that item's step
    call: int | None  # its number in the step; None for a command in a reply
    use: ToolUse
    result: Message
    tokens: int  # of the result
    failed: bool
    is_users: bool  # the result holds what the user said


def actions(view: View) -> list[Action]:
    """All that the agent has done, oldest first, whether or not the view still shows it."""
    items, tools = view.history.items, view.settings.tools
    return [
        action
        for item in items
        if item.outputs
        for action in view.memo.once(_actions_in, item, items[item.position - 1], tools)
    ]


def is_coding_run(view: View) -> bool:
    """Whether at least a third of the agent's actions are on files or in a shell."""
    done = actions(view) if view.history.is_agent_run else []
    return 3 * sum([bool(action.use.target) for action in done]) >= len(done) > 0


def _actions_in(item: Item, previous: Item, tools: ToolTable) -> list[Action]:
    found = []
    for index in item.outputs:
        result = item.step.messages[index]
        if call := item.step.call_of(result):
            number, use = item.head.calls.index(call), tool_use(call, tools)
        else:
            number, use = None, shell_use(command_in(previous.head.text) if item.kind is ItemKind.OBSERVATION else "")
        is_users = use.kind == "ask" or is_users_words(result.text)
        failed = is_failure(result) or is_refusal(result.text)
        found.append(Action(item.position, index, number, use, result, item.sizes[index], failed, is_users))
    return found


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
        if action.is_users:
            continue
        if result.media:
            if saw_picture:
                yield action, "an old screenshot"
        elif result.text in texts and not use.changes_files:
            yield action, "a later result repeats it"
        elif newer and (newer.use.kind != "read" or 2 * newer.tokens >= action.tokens):  # not just "unchanged"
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
        elif not action.is_users and action.use not in succeeded:
            return action
    return None
