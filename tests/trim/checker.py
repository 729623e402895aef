"""Checks the five promises on printed requests. It imports nothing from the product, and reads the JSON itself."""

import itertools
import json
from collections import Counter
from typing import NamedTuple

import toktok


class Piece(NamedTuple):
    """One text, call, result or thought of a request."""

    turn: int  # the number of the wire message that holds it
    role: str
    kind: str
    text: str
    id: str = ""
    pinned: bool = False


def pieces(request):
    if "contents" in request:
        return list(_gemini(request))
    if "conversations" in request:
        return list(_sharegpt(request))
    if "input" in request:
        return list(_responses(request))
    return list(_anthropic(request) if request["model"].startswith("claude") else _chat(request))


def _texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content or []]


def _chat(request):
    for turn, message in enumerate(request["messages"]):
        role, pinned = message["role"], message.get("pinned", False)
        if role == "tool":
            yield Piece(turn, role, "result", "".join(_texts(message["content"])), message["tool_call_id"])
            continue
        assert message.get("content") or message.get("tool_calls"), "an empty message"
        yield from (Piece(turn, role, "text", text, "", pinned) for text in _texts(message.get("content")))
        for call in message.get("tool_calls", []):
            yield Piece(turn, role, "call", call["function"]["arguments"], call["id"], pinned)


def _responses(request):
    if "instructions" in request:
        yield Piece(-1, "system", "text", request["instructions"])
    for turn, item in enumerate(request["input"]):
        if item.get("type") == "reasoning":
            yield Piece(turn, "assistant", "thought", item["encrypted_content"], item["id"])
        elif item.get("type") == "function_call":
            yield Piece(turn, "assistant", "call", item["arguments"], item["call_id"])
        elif item.get("type") == "function_call_output":
            yield Piece(turn, "tool", "result", item["output"], item["call_id"])
        else:
            yield from (Piece(turn, item["role"], "text", text) for text in _texts(item["content"]))


def _anthropic(request):
    yield from (Piece(-1, "system", "text", text) for text in _texts(request.get("system")))
    for turn, message in enumerate(request["messages"]):
        content = message["content"]
        assert content and message["role"] in ("user", "assistant")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                assert block["text"].strip(), "a blank text block"
                yield Piece(turn, message["role"], "text", block["text"])
            elif block["type"] == "thinking":
                yield Piece(turn, "assistant", "thought", block["thinking"] + block["signature"])
            elif block["type"] == "tool_use":
                yield Piece(turn, "assistant", "call", json.dumps(block["input"]), block["id"])
            else:
                yield Piece(turn, "tool", "result", "".join(_texts(block["content"])), block["tool_use_id"])


def _gemini(request):
    for part in request.get("systemInstruction", {}).get("parts", []):
        yield Piece(-1, "system", "text", part["text"])
    for turn, content in enumerate(request["contents"]):
        assert content["parts"]
        role = {"user": "user", "model": "assistant"}[content["role"]]
        for part in content["parts"]:
            if "text" in part:
                yield Piece(turn, role, "text", part["text"])
            elif call := part.get("functionCall"):
                yield Piece(turn, role, "call", part.get("thoughtSignature", ""), call["name"])
            else:
                answer = part["functionResponse"]
                yield Piece(turn, "tool", "result", json.dumps(answer["response"], ensure_ascii=False), answer["name"])


def _sharegpt(request):
    kinds = {"function_call": ("assistant", "call"), "observation": ("tool", "result"), "gpt": ("assistant", "text")}
    kinds |= {"human": ("user", "text"), "system": ("system", "text")}
    for turn, entry in enumerate(request["conversations"]):
        yield Piece(turn, *kinds[entry["from"]], entry["value"])


def is_note(piece):
    return piece.kind == "text" and piece.text.startswith("[ctx ") and not piece.text.startswith("[ctx cut")


def least_tokens(request):
    """What gpt-4o bills for these messages' text alone."""
    texts = [piece.text for piece in pieces(request)]
    return 3 + 4 * len(request["messages"]) + sum(toktok.batch_count(texts, "o200k_base", threads=1))


def check_accepted(before, after, stable=False):
    """Promise 2."""
    sent = pieces(after)
    waiting, previous = [], None
    for piece in sent:
        if piece.kind == "result":
            assert piece.id in waiting, "a result without its call"
            waiting.remove(piece.id)
        elif piece.kind == "call":
            assert not (waiting and previous.kind == "result"), "a call before the earlier ones are answered"
            waiting.append(piece.id)
        elif not ("input" in after and piece.role == "assistant"):  # one response may put text after its calls
            assert not waiting, "a call without its result"
        previous = piece
    assert not waiting, "a call without its result"
    dialogue = [piece for piece in sent if piece.role != "system"]
    if "input" in after:
        _check_reasoning_items(before["input"], after["input"])
    elif "contents" in after or after.get("model", "").startswith("claude"):
        assert dialogue[0].role == "user"
        _check_turns(dialogue, calls_need_a_user="contents" in after)
    # With --stable, thinking made since the last cut is valid. test_whole_conversations.py checks that.
    if after.get("model") == "claude-sonnet-5-5" and not stable:
        logged = pieces(before)
        for index, piece in enumerate(sent):
            assert piece.kind != "thought" or sent[:index] == logged[:index], "thinking after an edit"


def _check_turns(dialogue, calls_need_a_user):
    roles = {piece.turn: piece.role for piece in dialogue}
    call_turns = {piece.id: piece.turn for piece in dialogue if piece.kind == "call"}
    for piece in dialogue:
        if piece.kind == "result":
            assert piece.turn == call_turns[piece.id] + 1, "a result that is not in the very next message"
        if piece.kind == "call" and calls_need_a_user:
            assert roles.get(piece.turn - 1) in ("user", "tool")


def _check_reasoning_items(logged, sent):
    def name(item):
        return item.get("type"), item.get("id"), item.get("call_id")

    names = [name(item) for item in sent]
    for item, following in itertools.pairwise(logged):
        if item.get("type") == "reasoning":
            assert (name(item) in names) == (name(following) in names), "reasoning parted from its item"


def check_kept(before, after, warnings):
    """Promise 3."""
    logged, sent = pieces(before), pieces(after)

    def is_sent(piece):
        return any(other[1:3] == piece[1:3] and other.text.startswith(piece.text) for other in sent)

    assert all(is_sent(piece) for piece in logged if piece.role == "system" or piece.pinned)
    asked = max(index for index, piece in enumerate(logged) if piece.role == "user")
    if not is_sent(logged[asked]):
        assert "shortened the last user message" in warnings
        assert any(piece.role == "user" and "[ctx cut" in piece.text and not is_note(piece) for piece in sent)
    newest = []
    for piece in logged[asked + 1 :]:
        newest = [*newest, piece] if piece.kind == "result" or (newest and newest[-1].kind != "result") else [piece]
    for piece in newest:
        if piece.kind == "result" and not is_sent(piece):
            assert "shortened the newest tool results" in warnings
        if piece.kind != "thought" and piece.kind != "text":
            assert any((other.kind, other.id) == (piece.kind, piece.id) for other in sent)


def check_nothing_silent(before, after, explanation):
    """Promise 4."""
    logged = pieces(before)
    unused = Counter(piece[1:5] for piece in logged)
    for piece in pieces(after):
        if unused[piece[1:5]]:
            unused[piece[1:5]] -= 1
        elif is_note(piece) or "[ctx pinned]" in piece.text:
            assert " added " in explanation
        elif "[ctx cut" in piece.text or "[ctx masked" in piece.text:
            assert " shortened " in explanation
            assert "\ufffd" not in piece.text
        elif "[ctx: no result" in piece.text:
            assert " repaired " in explanation
        else:
            parts = [other.text for other in logged if other.role == piece.role and other.text in piece.text]
            assert piece.text == "\n\n".join(filter(None, parts)) and " merged " in explanation
    numbers = [_number(piece) for piece in pieces(after) if piece.role != "system" and _number(piece) is not None]
    assert numbers == sorted(numbers)


def _number(piece):
    word = piece.text.split(" ")[0]
    return int(word[1:]) if piece.kind == "text" and word[:1] == "m" and word[1:].isdigit() else None
