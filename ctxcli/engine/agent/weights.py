"""How much a coding agent still needs each part of each step. A weight of 1 is that of a command's fresh output."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from posixpath import basename

from ctxcli.engine.agent.actions import Action, actions, open_failure, outdated
from ctxcli.engine.agent.tools import file_names
from ctxcli.engine.items import Item, ItemGroup, ItemKind, tokens_of
from ctxcli.engine.squeeze import LONG
from ctxcli.engine.view import View, split_exchange

_SAID_BY_USER = 30.0
_LAST_REPLY = 30.0
_FAILURE = 8.0
_RECENT = 3.0  # among the last `min_messages`
_FILE, _CHANGED_FILE, _LAST_CHANGED_FILE = 1.5, 6.0, 30.0
_ANSWER = 0.8  # the reply to which the user's next words respond
_OFFER, _FEW_WORDS = 4.0, 16  # one to which the user says no more than "yes" or "the second"
_EDIT = 1.0  # of the weight of its file; the text that it replaced is cut first
_EDIT_IN_A_REPLY = 0.25  # a command amid talk, whose new text cannot be kept apart
_WRITE = 3.0  # of the weight of its file: an agent goes back to what it wrote more than to what it read
_SEARCH = 3.0
_MINOR = 0.5  # a command, or a remark between calls
_OLD_PLAN = 0.2
_HALF_AGE, _FILE_HALF_AGE = 6, 12  # calls after which a weight has halved
_SMALLEST_STEP = 150  # tokens; a step none of whose parts may keep this many is left to the note


@dataclass(frozen=True, slots=True)
class Part:
    """The text of the step's message number `index`, or the arguments of its call of that number."""

    item: Item
    index: int
    tokens: int
    weight: float
    is_call: bool = False
    outdated: str = ""  # why it is no longer needed


@dataclass(frozen=True, slots=True)
class WeighedStep:
    items: ItemGroup
    parts: list[Part]  # those that can be shortened
    least_level: float  # the tokens for each unit of weight below which it is dropped


def weighed_steps(view: View) -> list[WeighedStep]:
    """The dialogue in order: each user message, and each reply with its results."""
    done = actions(view)
    positions = [action.position for action in done]
    weights, stale = _action_weights(done, _asked_about(view)), dict(outdated(done))
    recent = {item for unit in view.recent for item in unit}
    talk = _talk_weights(view, positions)

    def parts_of(step: ItemGroup) -> Iterator[Part]:
        head, first = step[0], bisect_left(positions, step[0].position)
        said = talk[head]
        items = {item.position: item for item in step}
        for action in done[first : bisect_left(positions, step[-1].position + 1)]:
            if item := items.get(action.position):
                (of_call, of_result), why = weights[action], stale.get(action, "")
                yield Part(item, action.index, item.sizes[action.index], of_result, outdated=why)
                if action.call is None:  # the command is in the reply's text
                    said = max(said, of_call)
                else:
                    tokens = view.memo.count(item.head.calls[action.call].arguments)
                    yield Part(item, action.call, tokens, of_call, True, why if action.use.changes_files else "")
        if 0 not in head.outputs:
            yield Part(head, 0, view.memo.count(head.head.text), said)

    steps = []
    for exchange in view.exchanges:
        opener, rest = split_exchange(exchange)
        for step in filter(None, [opener, *rest]):
            least, parts = _RECENT * (step[0] in recent), parts_of(step)
            steps.append(_weighed(view, step, [replace(p, weight=least) if p.weight < least else p for p in parts]))
    return steps


def _weighed(view: View, step: ItemGroup, parts: list[Part]) -> WeighedStep:
    free = [p for p in parts if p.tokens > LONG and view.can_shorten(p.item, 0 if p.is_call else p.index)]
    if any(item.position in view.protected for item in step):
        return WeighedStep(step, free, 0)
    fixed = tokens_of(step) - sum([part.tokens for part in free])
    weight = max([part.weight for part in parts if not part.outdated], default=_OLD_PLAN)
    smallest = _SMALLEST_STEP if step[-1].outputs else min(_SMALLEST_STEP, tokens_of(step))
    return WeighedStep(step, free, max(smallest, fixed) / weight)


def _talk_weights(view: View, positions: list[int]) -> dict[Item, float]:
    """The weight of each message's own text. `positions` are those of the actions."""
    weights = {}
    for item, following in zip_longest(view.dialogue, view.dialogue[1:]):
        recency = _recency(len(positions) - bisect_left(positions, item.position))
        if item.kind is ItemKind.USER:
            weights[item] = _SAID_BY_USER
        elif following and following.kind is ItemKind.USER:
            weights[item] = (_OFFER if following.tokens <= _FEW_WORDS else _ANSWER) * recency**0.3
        else:
            weights[item] = _MINOR * recency
    replies = [item for item in view.dialogue if item.kind is ItemKind.ASSISTANT]
    return weights | dict.fromkeys(replies[-1:], _LAST_REPLY)


def _asked_about(view: View) -> set[str]:
    """The files that the user's latest message names."""
    return {basename(file) for file in view.memo.once(file_names, view.question.head.text)} if view.question else set()


def _action_weights(done: Sequence[Action], asked_about: set[str]) -> dict[Action, tuple[float, float]]:
    """The weights of each action's arguments and of its result. A file's content also ages from the last call on it."""
    names = {action: {basename(file) for file in action.use.files} for action in done}
    ages = dict(zip(done, reversed(range(len(done))), strict=True))
    last_used = {name: ages[action] for action in done for name in names[action]}
    last_used |= dict.fromkeys(asked_about, 0)
    changes = [names[action] for action in done if action.use.changes_files] or [set()]
    importance = {name: _CHANGED_FILE for files in (*changes, asked_about) for name in files}
    importance |= dict.fromkeys(changes[-1], _LAST_CHANGED_FILE)
    weights = {}
    for action in done:
        recency, kind, files = _recency(ages[action]), action.use.kind, names[action]
        in_use = (recency + max([_recency(last_used[name], _FILE_HALF_AGE) for name in files], default=recency)) / 2
        content = in_use * max([importance.get(name, _FILE) for name in files], default=_FILE)
        if action.is_users:
            weights[action] = recency, _SAID_BY_USER
        elif kind in ("plan", "task"):
            weights[action] = _OLD_PLAN * recency, _OLD_PLAN * recency
        else:
            of_edit = _EDIT_IN_A_REPLY if action.call is None else _EDIT
            of_call = {"write": _WRITE * content, "edit": of_edit * content}.get(kind, _MINOR * recency)
            of_result = {"read": content, "search": _SEARCH * recency**0.5}.get(kind, recency)
            weights[action] = of_call, _MINOR * recency if action.use.changes_files else of_result
    if failure := open_failure(done):
        weights[failure] = weights[failure][0], _FAILURE * _recency(ages[failure]) ** 0.5
    return weights


def _recency(age: int, half_age: int = _HALF_AGE) -> float:
    return half_age / (half_age + age)
