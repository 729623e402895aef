"""Says whether the provider would accept a conversation, and what else looks wrong with it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise, takewhile

from ctxcli.core.markers import Note, note_kind
from ctxcli.core.transcript import Json, Message, Transcript
from ctxcli.formats.finding import Finding, error, warning
from ctxcli.formats.registry import api_format_of
from ctxcli.formats.rules import entry_numbers, findings, request_of
from ctxcli.pricing import Catalog, Model
from ctxcli.tokens import Meter, calibrate, is_exact, meter_for

_LARGE_PROMPT = 0.25  # of the model's input limit


@dataclass(frozen=True, slots=True)
class Problem:
    severity: str
    rule: str
    line: int | None
    message: int | None  # its position in the record, where the line alone does not find it
    problem: str
    fix: str


@dataclass(frozen=True, slots=True)
class Verdict:
    id: str
    path: str
    api: str
    title: str  # of the format whose rules were applied
    model: str
    model_assumed: bool
    model_warning: str | None
    exact: bool
    context_tokens: int
    max_input: int | None  # None where the window is unknown, and so the size was not tested
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)

    def to_json(self) -> Json:
        fields = {key: value for key, value in asdict(self).items() if key not in ("title", "model_warning")}
        return {"id": self.id, "ok": self.ok, **fields}


def check_transcript(
    transcript: Transcript, catalog: Catalog, model_name: str | None = None, alternate: bool = False
) -> Verdict:
    model = catalog.model_for(transcript, model_name)
    meter = meter_for(model, transcript.envelope)
    tokens = meter.request(transcript.steps)
    found = [
        *findings(request_of(transcript, model, alternate)),
        *_window(transcript, model, meter, tokens),
        *_system_prompt(transcript, model, meter),
        *_signs_of_a_faulty_log(transcript),
    ]
    return Verdict(
        id=transcript.id,
        path=transcript.path,
        api=transcript.envelope.api,
        title=api_format_of(transcript.format).title,
        model=model.name,
        model_assumed=model.assumed,
        model_warning=model.warning,
        exact=is_exact(transcript, meter),
        context_tokens=tokens,
        max_input=model.max_input,
        problems=_placed(found, transcript),
    )


def _placed(faults: list[Finding], transcript: Transcript) -> tuple[Problem, ...]:
    on_one_line = faults and len({message.line for message in transcript.messages}) == 1
    numbers = entry_numbers(transcript) if on_one_line else {}
    problems = [
        Problem(
            found.severity,
            found.rule,
            (found.message.line if found.message else 0) or transcript.line or None,
            numbers.get(found.message) if found.message else None,
            found.problem,
            found.fix,
        )
        for found in faults
    ]
    return tuple(sorted(problems, key=lambda problem: (problem.line or 0, problem.message or 0)))


def _window(transcript: Transcript, model: Model, meter: Meter, tokens: int) -> Iterator[Finding]:
    if model.max_input is None:
        return
    calibration = calibrate(transcript, meter)
    billed = round(tokens * calibration.scale) + calibration.hidden_tokens
    size = f"{'' if is_exact(transcript, meter) else 'about '}{billed:,} tokens"
    if calibration.hidden_tokens:
        size += f" ({calibration.hidden_tokens:,} of them not in the log)"
    output = transcript.envelope.max_output or 0
    if billed > model.max_input:
        other = "name the real model with --model" if model.assumed else "choose a larger model"
        problem = f"the request takes {size}, and {model.name} takes at most {model.max_input:,}"
        report = warning if transcript.envelope.truncates_itself else error
        yield report("over-window", problem, f"Shorten it with ctx trim, or {other}.")
    elif model.window and billed + output > model.window and model.provider != "google":  # its output is apart
        problem = f"{size} and an output limit of {output:,} pass the window of {model.window:,}"
        cut_short = model.provider == "anthropic" and model.family.version >= 4.5
        fix = "Lower the limit, or use ctx trim --clamp-output."
        yield (warning if cut_short else error)("over-window", problem, fix)


def _system_prompt(transcript: Transcript, model: Model, meter: Meter) -> Iterator[Finding]:
    prompt = [step for step in transcript.steps if step.head.is_system and not note_kind(step.head)]
    tokens = sum(map(sum, meter.steps(prompt)))
    if model.max_input and tokens > _LARGE_PROMPT * model.max_input:
        problem = (
            f"the system prompt takes {tokens:,} tokens, {tokens / model.max_input:.0%} of what {model.name} takes"
        )
        fix = "It is sent with every request: shorten it, or move reference text to --docs."
        yield warning("large-system-prompt", problem, fix, prompt[0].head)


def _signs_of_a_faulty_log(transcript: Transcript) -> Iterator[Finding]:
    heads = [step.head for step in transcript.steps]
    timed = [(head.log.timestamp, head) for head in heads if head.log.timestamp is not None]
    for (before, _), (moment, head) in pairwise(timed):
        if moment < before:
            problem = f"the timestamp is {_duration(before - moment)} earlier than that of the message before it"
            yield warning("timestamp-order", problem, "Check the clocks, or sort the messages.", head)
    seen: set[str] = set()
    for message in transcript.messages:
        if message.log.id in seen:
            problem = f"the id {str(message.log.id)[:80]!r} is used twice"
            yield warning("duplicate-id", problem, "If it was logged twice, remove one copy.", message)
        elif message.log.id:
            seen.add(message.log.id)
    # After a summary, a trim may have kept the user's messages and removed the replies between them.
    for earlier, head in pairwise(takewhile(lambda head: note_kind(head) is not Note.SUMMARY, heads)):
        if _is_users_own(earlier) and _is_users_own(head) and not head.ties.shares_turn:
            problem = "two user messages come in a row"
            yield warning("user-twice", problem, "Check that no reply was lost between them.", head)


def _is_users_own(message: Message) -> bool:
    return message.role == "user" and message.log.type is None and not note_kind(message)


def _duration(seconds: float) -> str:
    length, unit = next(
        (n, unit) for n, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")) if seconds >= n or n == 1
    )
    return f"{seconds / length:.3g} {unit}"
