"""Rules that several providers have. Each format lists those that apply to it."""

from collections.abc import Iterator, Sequence
from functools import partial

from ctxcli.core import lazy
from ctxcli.core.markers import GAP_TEXT, NO_RESULT, Note
from ctxcli.core.transcript import Message, Step, call_label, second_results
from ctxcli.formats.finding import Finding, Repair, Request, Rule, error, raw_entries_of, warning

_ALTERNATING_MODELS = lazy.pattern(r"(?:mis|mix|minis|codes|devs|magis|pix)tral|gemma|llama-?2")
_USER_GAP = Step((Message("user", (GAP_TEXT,)),))
_REPLY_GAP = Step((Message("assistant", (Note.GAP.value,)),))


def user_turn_before(step: Step) -> Repair:
    return Repair(step, (_USER_GAP, step), "added", "the provider needs a user turn here")


def reply_before(step: Step) -> Repair:
    return Repair(step, (_REPLY_GAP, step), "added", "the provider needs a reply here")


def tool_pairs(request: Request, merges_replies: bool = False) -> Iterator[Finding]:
    """Each call has one result, straight after it. `merges_replies`: the provider takes two replies in a row as one."""
    steps = request.steps
    strays = {step.messages[0].call_id: step for step in steps if step.messages[0].role == "tool" and step.is_orphan}
    repeats = second_results(steps) if strays else ()
    adopted = {}
    for step in steps if strays else ():
        adopted[step] = [strays.pop(call.id) for call in step.unanswered if call.id in strays]
    moved = {stray for found in adopted.values() for stray in found}
    for index, step in enumerate(steps):
        head = step.messages[0]
        if head.calls and (step.late or step.unanswered):
            following = steps[index + 1] if index + 1 < len(steps) else None
            yield from _faulty_call(request, step, following, adopted.get(step, []), merges_replies)
        elif head.role == "tool" and step.is_orphan:
            yield _stray_result(step, step in repeats, step in moved)


def _faulty_call(
    request: Request, step: Step, following: Step | None, strays: Sequence[Step], merges_replies: bool
) -> Iterator[Finding]:
    head, joined = step.head, request.once(_joined, step, *strays)
    repair = Repair(step, (joined,), "moved", "moved a tool result to just after its call")
    if joined.unanswered and (joined.results or following):
        names = ", ".join(call_label(call.id, call.name) for call in joined.unanswered)
        reason = f"added a placeholder for the missing result of {names}"
        repair = Repair(step, (request.once(_with_placeholders, joined),), "repaired", reason)
    if step.late:
        is_one_reply = merges_replies and following and _answered_together(step, following)
        problem = "another message comes between this tool call and its result"
        fix = "Move the result up to its call, as ctx trim does."
        yield (warning if is_one_reply else error)("late-result", problem, fix, head, repair)
    for call in step.unanswered:
        if following or step.results:
            problem = f"the call {call_label(call.id, call.name)} has no result"
            yield error(
                "unanswered-call", problem, "Add the result, or let ctx trim put in a placeholder.", head, repair
            )
        else:
            problem = f"the last call, {call_label(call.id, call.name)}, is still waiting for its result"
            yield warning(
                "pending-call", problem, "Add the result before sending it.", head, repair if strays else None
            )


def _stray_result(step: Step, is_repeat: bool, is_moved: bool) -> Finding:
    head = step.head
    label = call_label(head.call_id, head.name)
    reason = f"dropped a tool result {label}, whose call {'already has a result' if is_repeat else 'is not in the log'}"
    repair = Repair(step, (), "dropped", reason)
    if is_moved:
        repair = Repair(step, (), "moved", f"moved a tool result {label} down to its call")
    if is_repeat:
        problem = f"the tool result {label} answers a call that already has a result"
        return error("duplicate-result", problem, "Remove one of them, as ctx trim does.", head, repair)
    problem = f"the tool result {label} has no call before it"
    return error("orphan-result", problem, "Restore the call, or let ctx trim drop the result.", head, repair)


def _answered_together(step: Step, following: Step) -> bool:
    head = following.head
    return head.role == "assistant" and head.line <= step.messages[-1].line and bool(following.results)


def _joined(step: Step, *strays: Step) -> Step:
    return Step((*step.messages, *(stray.head for stray in strays)))


def _with_placeholders(step: Step) -> Step:
    stubs = [Message("tool", (NO_RESULT,), call_id=call.id, name=call.name) for call in step.unanswered]
    return Step((*step.messages, *stubs))


def empty_messages(request: Request, refuses_blank_text: bool = False) -> Iterator[Finding]:
    for step in request.steps:
        head = step.messages[0]
        texts = head.texts
        if (len(texts) == 1 and texts[0] and not texts[0].isspace()) or head.role == "tool" or head.ties.anchored:
            continue
        has_more = head.calls or head.media or head.reasoning or head.opaque
        # Beside a call, white space passes, since models write it there themselves.
        kept = tuple(text for text in texts if text and (head.calls or not text.isspace()))
        repair = Repair(step, (), "dropped", f"dropped an empty {head.role} message, which the provider rejects")
        if not texts and not has_more:
            report = warning if head.log.usage else error  # such a row only records what a request cost
            problem = f"the {head.role} message has no content"
            yield report("empty-content", problem, "Remove it, as ctx trim does.", head, repair)
        elif refuses_blank_text and kept != texts:
            if kept or has_more:
                reason = "removed a blank text block, which the provider rejects"
                repair = Repair(step, (request.once(_with_texts, step, kept),), "repaired", reason)
            problem = "a text block is empty or only white space"
            yield error("empty-content", problem, "Remove it, as ctx trim does.", head, repair)
        elif not kept and not has_more:
            yield warning("empty-content", f"the {head.role} message is blank", "Remove it.", head)


def _with_texts(step: Step, texts: tuple[str, ...]) -> Step:
    return Step((step.head.edited(texts=texts), *step.results))


def alternation(request: Request, always: bool = False) -> Iterator[Finding]:
    """The user's side, which includes results, and the model's take turns. Some models' chat templates need that."""
    if not (always or request.alternate or _ALTERNATING_MODELS.search(request.model.name.lower())):
        return
    replied = True  # so that a reply cannot come first
    for step in request.steps:
        head = step.head
        if head.is_system:
            continue
        continues_turn = step not in request.seams and (head.ties.shares_turn or (replied and head.ties.links))
        if replied == (head.role == "assistant") and not (continues_turn or head.role == "tool" or head.ties.leads):
            problem = f"roles must alternate, and it is not the {head.role}'s turn"
            repair = user_turn_before(step) if replied else reply_before(step)
            yield error("alternation", problem, "Add the missing turn, as ctx trim does.", head, repair)
        replied = step.messages[-1].role == "assistant"


def opening_reply(request: Request, is_refused: bool = False) -> Iterator[Finding]:
    """The first turn is the user's. Unless that `is_refused`, a conversation that was logged otherwise is left so."""
    first = next((step for step in request.steps if not step.head.is_system), None)
    if first and first.head.role == "assistant" and not first.head.ties.leads:
        repair = user_turn_before(first) if is_refused or first in request.seams else None
        report = error if is_refused else warning
        yield report("first-message", "the first message is a reply", "Start on a user message.", first.head, repair)


def only_system(request: Request) -> Iterator[Finding]:
    if all(step.head.is_system for step in request.steps):
        yield error("no-messages", "there is only a system prompt", "Add a user message.")


def known_roles(*roles: str) -> Rule:
    return Rule(partial(_role_spellings, roles))


def _role_spellings(roles: tuple[str, ...], request: Request) -> Iterator[Finding]:
    for message in request.messages:
        for entry in raw_entries_of(message):
            if (role := entry.get("role")) not in roles and role and isinstance(role, str):
                problem = f"the provider does not know the role {role!r}"
                yield error("role-spelling", problem, "Respell it, as ctx trim does.", message, "on writing")


TOOL_PAIRS = Rule(tool_pairs, repairs="log")
EMPTY_MESSAGES = Rule(empty_messages, repairs="log")
ALTERNATION = Rule(alternation, repairs="request")
USUAL_RULES = (TOOL_PAIRS, EMPTY_MESSAGES, ALTERNATION)
