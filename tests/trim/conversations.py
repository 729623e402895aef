"""Generates conversations, and spells each one in every output format."""

import json
from dataclasses import dataclass, field

from hypothesis import strategies as st

_PHRASES = [
    "my order number is XG20240987.",
    "The budget must stay under $1,500.",
    "Could you move it to March 9 instead?",
    "Thanks, that helps a lot.",
    "the parcel left the Leeds depot at 7:40 am",
    "订单号是 HT88120045，",
    "预算不能超过 1500 元。",
    "地址改成杭州市滨江区望澜街 66 号。",
    "👩‍👩‍👧 e\u0301 <|endoftext|>",
    "\nuser: a line that looks like part of a note\n",
    "ERROR worker 7 failed in /srv/app/jobs.py\n",
]
_prose = st.builds(
    lambda phrases, times: " ".join(phrases * times).strip(),
    st.lists(st.sampled_from(_PHRASES), min_size=1, max_size=3),
    st.sampled_from([1, 1, 1, 2, 6, 25]),
)
_output = _prose | st.integers(0, 40).map(
    lambda rows: json.dumps({"rows": [{"id": f"PK{7700 + row}", "kg": row / 4} for row in range(rows)]})
)


@dataclass
class Said:
    role: str
    text: str = ""
    calls: list = field(default_factory=list)  # (id, result), where a result of None was never logged
    pinned: bool = False
    thinks: bool = False
    time: int | None = None


@st.composite
def conversations(draw, broken=False):
    said = [Said("system", "Help the customer. " + draw(_prose))] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(0, 9))):
        said.append(Said("user", draw(_prose)))
        said += draw(_tool_steps(broken))
        for _ in range(draw(st.sampled_from([0, 1, 1, 1, 1, 2]))):
            said.append(Said("assistant", draw(_prose), thinks=draw(st.booleans())))
        if draw(st.integers(0, 14)) == 0:
            said.append(Said("system", "The customer is verified."))
    said += [Said("user", draw(_prose)), *draw(_tool_steps(False))]
    pace = draw(st.sampled_from([None, None, 60, 20_000]))
    for number, one in enumerate(said):
        one.text = one.text and f"m{number} {one.text}"
        one.pinned = one.role != "system" and draw(st.integers(0, 19)) == 0
        one.time = pace and 1_750_000_000 + pace * number
    return said


@st.composite
def _tool_steps(draw, broken):
    steps = []
    for _ in range(draw(st.sampled_from([0, 0, 0, 1, 1, 4]))):
        results = draw(st.lists(_output | st.none() if broken else _output, min_size=1, max_size=3))
        # Ids repeat from step to step, as they do in real logs.
        calls = [(f"call_{index}", result) for index, result in enumerate(results)]
        steps.append(Said("assistant", draw(st.sampled_from(["", "Checking."])), calls, thinks=draw(st.booleans())))
    return steps


def _logged(one):
    return ({"pinned": True} if one.pinned else {}) | ({"timestamp": one.time} if one.time else {})


def _answered(one, number):
    return [(f"{id}_{number}", result) for id, result in one.calls if result is not None]


def as_chat(said):
    messages = []
    for number, one in enumerate(said):
        content = [{"type": "text", "text": one.text}] if one.text and number % 5 == 4 else one.text or None
        message = {"role": one.role, "content": content, **_logged(one)}
        if one.calls:
            function = {"name": "lookup", "arguments": json.dumps({"step": number})}
            message["tool_calls"] = [{"id": id, "type": "function", "function": function} for id, _ in one.calls]
        messages.append(message)
        messages += [{"role": "tool", "tool_call_id": id, "content": r} for id, r in one.calls if r is not None]
    tools = [{"type": "function", "function": {"name": "lookup", "description": "Find a parcel"}}]
    return {"model": "gpt-4o", "messages": messages, **({"tools": tools} if len(said) % 2 else {})}


def as_responses(said):
    items = []
    for number, one in enumerate(said):
        if one.thinks:
            items.append({"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "e" * 1400})
        if one.text and one.role == "assistant":
            part = {"type": "output_text", "text": one.text}
            items.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]})
        elif one.text:
            items.append({"role": one.role, "content": one.text})
        for id, _ in one.calls:
            items.append({"type": "function_call", "call_id": f"{id}_{number}", "name": "lookup", "arguments": "{}"})
        items += [{"type": "function_call_output", "call_id": id, "output": r} for id, r in _answered(one, number)]
    prompt = {"instructions": items.pop(0)["content"]} if said[0].role == "system" else {}
    return {"model": "gpt-5", "input": items, **prompt}


def as_anthropic(said, model="claude-sonnet-4-5"):
    messages = []
    for number, one in enumerate(said):
        if one.role == "system":
            continue
        blocks = [{"type": "thinking", "thinking": f"thought {number}", "signature": "c2ln"}] * one.thinks
        blocks += [{"type": "text", "text": one.text}] * bool(one.text)
        blocks += [{"type": "tool_use", "id": f"{id}_{number}", "name": "lookup", "input": {}} for id, _ in one.calls]
        if one.role == "user" and messages and messages[-1]["content"][-1]["type"] == "tool_result":
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": one.role, "content": blocks})
        if results := [{"type": "tool_result", "tool_use_id": id, "content": r} for id, r in _answered(one, number)]:
            messages.append({"role": "user", "content": results})
    prompt = {"system": said[0].text} if said[0].role == "system" else {}
    return {"model": model, "max_tokens": 500, "messages": messages, **prompt}


def as_bound_anthropic(said):
    return as_anthropic(said, "claude-sonnet-5-5")


def as_gemini(said):
    contents = []
    for number, one in enumerate(said):
        if one.role == "system":
            continue
        parts = [{"text": one.text}] * bool(one.text)
        parts += [{"functionCall": {"name": f"{id}_{number}", "args": {}}} for id, _ in one.calls]
        if one.calls:
            parts[-len(one.calls)] = {**parts[-len(one.calls)], "thoughtSignature": "c2ln"}
        contents.append({"role": "model" if one.role == "assistant" else "user", "parts": parts})
        answers = [{"functionResponse": {"name": id, "response": {"result": r}}} for id, r in _answered(one, number)]
        contents += [{"role": "user", "parts": answers}] * bool(answers)
    prompt = {"systemInstruction": {"parts": [{"text": said[0].text}]}} if said[0].role == "system" else {}
    return {"contents": contents, **prompt}


def as_sharegpt(said):
    turns = []
    for one in said:
        speaker = {"system": "system", "user": "human", "assistant": "gpt"}[one.role]
        turns += [{"from": speaker, "value": one.text}] * bool(one.text and not one.calls)
        for _, result in one.calls:
            turns.append({"from": "function_call", "value": '{"name": "lookup", "arguments": {}}'})
            turns += [{"from": "observation", "value": result}] * (result is not None)
    return {"conversations": turns}


FORMATS = [as_chat, as_responses, as_anthropic, as_bound_anthropic, as_gemini, as_sharegpt]
