"""The stages for agents' runs."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise, takewhile
from posixpath import basename

from ctxcli.core.markers import Note, note_of
from ctxcli.engine.agent.actions import Action, current_plan, lasting, open_failure, outdated
from ctxcli.engine.agent.passages import Passage, is_cut_by_lines, joined
from ctxcli.engine.agent.signals import MARKER_TOKENS, AgentStep, LongMessage, Piece, agent_steps, value_per_token
from ctxcli.engine.agent.tools import Lasting, file_names
from ctxcli.engine.apply import apply
from ctxcli.engine.backstop import LONG, shortened
from ctxcli.engine.edits import ChangeLog, Drop, Edit, Hold, Shorten
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.pick import MUST_STAY, Candidate, pick
from ctxcli.engine.stage import Stage
from ctxcli.engine.stages.shortening import masked
from ctxcli.engine.view import View

_OPENING_MESSAGES = 3
_PIECES_OF_A_FAILURE = 4
_JUST_NOW = 3  # calls
_FEW_WORDS = 16  # tokens of an answer that says no more than "yes" or "the second"
# Shares of the room. What exceeds them is chosen by its score, like the rest.
_MOST_FOR_USER = 0.8
_MOST_FOR_LASTING = 0.7
_MOST_FOR_RECENT = 0.3
_MOST_FOR_FILE_IN_HAND = 0.3
_MOST_FOR_QUESTIONS = 0.08


@dataclass(frozen=True)
class KeepTask(Stage):
    """Holds an agent's first instruction, which is its task, and its latest. It joins every strategy."""

    name = "task"
    plans_its_holds = True

    def prepare(self, view: View) -> list[Edit]:
        if not view.history.is_agent_run:
            return []
        # An application may send messages of its own ahead of the task, and a user may greet before giving it.
        talk = list(takewhile(lambda item: not item.outputs, view.history.items))
        opening = takewhile(lambda item: item.kind is not ItemKind.ASSISTANT, talk)
        wanted = {item.position for item in (talk if view.history.is_coding_run else opening)}
        users = [item for item in view.items if item.kind is ItemKind.USER]
        first = [item for item in users if item.position in wanted] or users[:1]
        return [Hold([*first[-1:], *users[-1:], *first[:_OPENING_MESSAGES]])]


@dataclass(frozen=True)
class Agent(Stage):
    """Holds what an agent cannot get again: the user's words inside tool results, folder rules, skills, subagents'
    reports and the latest plan. For an agent that works with files or a shell, it also holds all of the user's
    messages, removes outdated results first, and keeps the passages of the rest that are likeliest to be needed.

    It edits old steps, so it breaks the prompt cache whenever it acts.
    """

    name = "agent"
    plans_its_holds = True

    def prepare(self, view: View) -> list[Edit]:
        history = view.history
        if not history.is_agent_run:
            return []
        free = {item.position: item for item in view.items if item.position not in view.protected}

        def items_at(positions: Iterable[int]) -> list[Item]:
            return [free[position] for position in dict.fromkeys(positions) if position in free]

        said = sorted(items_at(_said_by_user(view)), key=lambda item: item.tokens)
        said = said[: _fitting([item.tokens for item in said], _MOST_FOR_USER * (view.room + view.oversize))]
        plan = items_at(action.position for action in current_plan(history.actions))
        if history.is_coding_run:
            # The last reply holds the command behind the newest output, or what the user's newest words respond to.
            return [Hold([*said, *plan, *(item for item in view.dialogue[-2:-1] if not item.outputs)])]
        kept = items_at(action.position for action in lasting(history.actions))
        room = _MOST_FOR_LASTING * view.room - tokens_of(said) - tokens_of(plan)
        return [Hold([*said, *plan, *kept[: _fitting([item.tokens for item in kept], room)]])]

    def cuts_afresh(self, view: View) -> bool:
        """An agent goes back to files that it had left. But a model would be paid to summarise everything again."""
        return view.history.is_coding_run and not view.settings.summarizer

    def edits(self, view: View) -> list[Edit]:
        if view.excess <= 0 or not view.history.is_coding_run:
            return []
        steps = agent_steps(view)
        if stale := _only_outdated(view, steps):
            return stale
        budget = room_for(view, steps)
        offered = list(candidates(view, steps, budget).values())
        while True:  # the passages' sizes are estimates
            edits = list(_keeping(view, steps, set(pick(offered, budget))))
            excess = apply(view, self.name, edits, ChangeLog()).excess
            if excess <= 0 or budget <= 0:
                return edits
            budget -= max(excess + LONG, budget // 50)


def _said_by_user(view: View) -> Iterator[int]:
    """Yield the positions of the user's words that are held whole."""
    done = view.history.actions
    if not view.history.is_coding_run:
        yield from (action.position for action in done if action.lasts is Lasting.USERS_WORDS)
        return
    yield from (item.position for item in view.items if item.kind is ItemKind.USER or _is_compaction(item))
    # Where tools do the work, a user message that looks like output is the user's.
    if 2 * len(pasted := [action.position for action in done if not action.arguments]) < len(done):
        yield from pasted


def _is_compaction(item: Item) -> bool:
    """A summary with which the application replaced the start of the run, and so the only record of the task."""
    return item.note is Note.SUMMARY and note_of(item.head.text) is None


def _fitting(sizes: list[int], room: float) -> int:
    """Return how many of the first sizes fit in the room together."""
    return bisect_right(list(accumulate(sizes)), room)


def _is_protected(step: AgentStep, view: View) -> bool:
    return any(item.position in view.protected for item in step.items)


def _only_outdated(view: View, steps: list[AgentStep]) -> list[Edit]:
    """Return edits that remove the oldest outdated results and writes, if that is enough for the request to fit."""
    reasons, excess, edits = dict(outdated(view.history.actions)), view.excess, list[Edit]()
    for step in steps:
        if excess <= 0:
            break
        is_rewritten = all(action.use.changes_files and action in reasons for action in step.actions)
        if step.actions and is_rewritten and not _is_protected(step, view):
            edits.append(Drop(step.items, reasons[step.actions[0]]))
            excess -= tokens_of(step.items)
            continue
        for message in step.long_messages:
            reason = reasons.get(message.action) if message.action and not message.action.lasting else None
            if reason and excess > 0 and (edit := masked(view, message.item, message.index, 0, reason)):
                edits.append(edit)
                excess -= message.item.sizes[message.index] - 2 * MARKER_TOKENS
    return edits if excess <= 0 else []


def room_for(view: View, steps: list[AgentStep]) -> int:
    """Return the tokens that the chosen pieces may take together."""
    sizes = (message.item.sizes[message.index] for step in steps for message in step.long_messages)
    frames = (step.frame.passage.tokens for step in steps if not _is_protected(step, view))
    return sum([size - MARKER_TOKENS for size in sizes]) + sum(frames) - view.excess


def candidates(view: View, steps: list[AgentStep], room: int) -> dict[Piece, Candidate[Piece]]:
    """Return a candidate for each piece. Those that must stay come first, in the order of their claims."""
    free = dict.fromkeys(step.frame for step in steps if _is_protected(step, view))
    steps = [step for step in steps if step.frame in free or not _is_old_plan(step, view)]
    claims = dict.fromkeys([*free, *_claims(view, steps, room)])
    made: dict[Piece, Candidate[Piece]] = {}
    for piece in (*claims, *(piece for step in reversed(steps) for piece in step.pieces if piece not in claims)):
        cost = 0 if piece in free else piece.passage.tokens
        value = MUST_STAY if piece in claims else cost * value_per_token(piece.signals)
        required = piece.requires[:1] if piece in claims else piece.requires
        made[piece] = Candidate(piece, cost, value, partial(map, made.__getitem__, required))
    for step in steps:
        frame, *passages = (made[piece] for piece in step.pieces)
        frame.value = _with_best_passages(frame, passages)
    return made


def _with_best_passages(frame: Candidate[Piece], passages: list[Candidate[Piece]]) -> float:
    """Return the frame's value if its best passages share its cost. Else the first of them would bear it alone."""
    value, cost = frame.value, frame.cost
    for passage in sorted(passages, key=lambda passage: -passage.value / passage.cost) if cost else ():
        if passage.value / passage.cost > value / cost:
            value, cost = value + passage.value, cost + passage.cost
    return value * frame.cost / cost if cost else value


def _is_old_plan(step: AgentStep, view: View) -> bool:
    """It would show finished work as still to do."""
    only_plans = all(action.use.kind in ("plan", "task") and not action.lasting for action in step.actions)
    return bool(step.actions) and only_plans and set(step.actions).isdisjoint(current_plan(view.history.actions))


def _claims(view: View, steps: list[AgentStep], room: int) -> Iterator[Piece]:
    """Yield the pieces that stay whatever their score."""
    done = view.history.actions
    frames = {action: step.frame for step in steps for action in step.actions}
    results = {message.action: message.pieces for step in steps for message in step.long_messages}

    def within(share: float, pieces: Iterable[Piece]) -> list[Piece]:
        listed = list(dict.fromkeys(pieces))
        return listed[: _fitting([piece.passage.tokens for piece in listed], share * room)]

    def of(action: Action | None, wanted: Callable[[Passage], object]) -> list[Piece]:
        if action not in frames:
            return []
        return [frames[action], *(piece for piece in results.get(action, ()) if wanted(piece.passage))]

    recent = {item for unit in view.recent for item in unit}
    newest = [step for step in reversed(steps) if step.items[0] in recent or step.items[-1] in view.newest]
    yield from within(1, (piece for step in newest for piece in step.pointed_at))
    # The user's messages that are too long to be held keep their start.
    said = (step.pieces[:2] for step in reversed(steps) if step.items[0].is_users)
    kept = (of(action, lambda passage: passage.lasting) for action in lasting(done))
    yield from within(_MOST_FOR_LASTING, chain(*said, *kept))
    # A user's message often answers the end of the reply before it, and a few words mean nothing without all of it.
    asked = [
        reply.pieces if tokens_of(step.items) <= _FEW_WORDS else [reply.frame, reply.pieces[-1]]
        for reply, step in pairwise(steps)
        if step.items[0].is_users and not reply.actions
    ]
    yield from within(_MOST_FOR_QUESTIONS, chain(*reversed(asked)))
    # An agent reads more of its file than it quotes, which is all that the score can see.
    in_hand = [piece for action in _on_files_in_hand(view) for piece in of(action, bool)]
    in_hand.sort(key=lambda piece: -value_per_token(piece.signals))
    yield from within(_MOST_FOR_FILE_IN_HAND, chain(*([*piece.requires, piece] for piece in in_hand)))
    failure = of(open_failure(done), lambda passage: passage.failures)[:_PIECES_OF_A_FAILURE]
    yield from within(
        _MOST_FOR_RECENT, chain(failure, *(step.pieces for step in newest if not _is_protected(step, view)))
    )


def _on_files_in_hand(view: View) -> list[Action]:
    """Return the current reads of the file that was just changed, or else of those that the user has just named."""
    done, question = view.history.actions, view.question
    since = [action for action in done if not question or action.position > question.position]
    changes = [action.use.files for action in since[-_JUST_NOW:] if action.use.changes_files]
    named = view.memo.once(file_names, question.head.text) if question and len(since) <= _JUST_NOW else ()
    files, stale = set(map(basename, changes[-1] if changes else named)), dict(outdated(done))
    reads = (action for action in done if action.use.kind == "read" and action not in stale)
    return [action for action in reads if not files.isdisjoint(map(basename, action.use.files))]


def _keeping(view: View, steps: list[AgentStep], kept: set[Piece]) -> Iterator[Edit]:
    """Yield the edits that leave only these pieces."""
    silent = (step for step in steps if step.long_messages and not step.actions and kept.isdisjoint(step.pieces[1:]))
    kept = kept - {step.frame for step in silent if not _is_protected(step, view)}
    gone = [item for step in steps if step.frame not in kept for item in step.items]
    yield Drop(gone, "an old step, of which the note keeps a trail")
    for message in (message for step in steps if step.frame in kept for message in step.long_messages):
        if not kept.issuperset(message.pieces) and (edit := _shortened(view, message, kept)):
            yield edit
    # Should a repair make the request too large after all, the backstop must not begin with these.
    lasts = {action.position for action in view.history.actions if action.lasting}
    yield Hold([item for step in steps if step.frame in kept for item in step.items if item.position in lasts])


def _shortened(view: View, message: LongMessage, kept: set[Piece]) -> Edit | None:
    item, index, reason = message.item, message.index, "the passages that are less needed than what stays"
    passages = {piece.passage for piece in message.pieces if piece in kept}
    if message.action and not passages:
        return masked(view, item, index, 0, "an old tool result")
    current = item.step.messages[index]
    by_lines = view.memo.once(is_cut_by_lines, current.text)
    if passages and (by_lines or any(each.lasting for each in passages)):
        ref = view.history.reference(current.as_read.text)
        return Shorten(item, index, joined([piece.passage for piece in message.pieces], passages, ref), reason)
    return shortened(view, item, index, MARKER_TOKENS + sum([each.tokens for each in passages]), reason)
