"""A strict mock of three providers, which plays a model that reads one large file after another.

It refuses broken tool pairs and thinking that is bound to another prefix. It keeps two ledgers of its own: for the
requests that it got, and for the history as it would have been had nothing ever been removed.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from ctxcli.core.config import Config
from ctxcli.pricing import Catalog

TASK = "Review every module of this repository, and change nothing."
SUBTASK = "Find out which port the billing service uses."
REPORT = "The billing service listens on port 48213, says deploy/billing.env."
RULE = "Never rename anything in this folder without running make golden-7731."
ANSWER = "All modules are reviewed."
READS = 60
_OUTPUT_TOKENS, _LOOK_BACK, _MOST_MARKS = 60, 20, 4
# After its script, the model fetches a step that was dropped, and then a result that was shortened.
_REFERENCES = (
    r"Fetch any ref with ctx_show.*?\.py\W+ref:([0-9a-f]{8})",
    r"\[ctx (?:masked|cut) [^\]]*fetch with ctx_show ref:([0-9a-f]{8})",
)


class Refused(Exception):
    pass


class Block(NamedTuple):
    text: str  # all that the model is shown
    call: str | None = None  # the id of the call that it makes
    answers: str | None = None  # the id of the call whose result it is
    result: str = ""
    signature: str | None = None  # of thinking that is bound to the request that made it
    thought: str | None = None  # the same for thinking that is bound only to its call
    marked: bool = False


def _block(value, **facts):
    shown = {key: held for key, held in value.items() if key not in ("cache_control", "signature")}
    return Block(json.dumps(shown, sort_keys=True), marked="cache_control" in value, **facts)


def _listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _texts(content):
    return "\n".join(part.get("text", "") for part in _listed(content))


class Cache:
    """With breakpoints, an entry is written only at one. Without, every prefix is stored."""

    def __init__(self, has_breakpoints):
        self._has_breakpoints, self._entries = has_breakpoints, set()

    def usage(self, blocks):
        """The tokens read, written and paid in full. Its tokenizer is deliberately not ctx's."""
        digest, total, prefixes = hashlib.sha1(), 0, []
        for block in blocks:
            digest.update(block.text.encode())
            total += len(block.text) // 3
            prefixes.append((digest.hexdigest(), total))
        marks = [at for at, block in enumerate(blocks) if block.marked or not self._has_breakpoints]
        seen = {place for mark in marks for place in range(max(0, mark - _LOOK_BACK + 1), mark + 1)}
        read = max((prefixes[at][1] for at in seen if prefixes[at][0] in self._entries), default=0)
        self._entries.update(prefixes[mark][0] for mark in marks)
        stored = prefixes[marks[-1]][1] if marks else 0
        return read, stored - read, total - stored


@dataclass
class Model:
    """`script` gives each step's call as (tool, arguments), and `fetch` is the tool that fetches a reference.

    `report` is a subagent's reply.
    """

    script: list
    fetch: str | None
    report: object = REPORT
    turns: list = field(default_factory=list)  # of the main conversation
    refused: list = field(default_factory=list)
    fetched_whole: list = field(default_factory=list)
    dollars: float = 0
    untrimmed_dollars: float = 0

    def __post_init__(self):
        self._caches, self._untrimmed, self._last, self._results, self._step = {}, [], [], [], 0
        self._catalog, self._is_fetching = Catalog(Config()), False

    def answer(self, api, name, blocks):
        """The call to make or the text to say, the signature for its thinking, and the usage."""
        signature = _check(blocks)
        shown = "".join(block.text for block in blocks)
        is_main = TASK in shown and api.has_tools
        untrimmed = self._follow(blocks) if is_main else blocks
        usage = self._charge(api, name, blocks, untrimmed)
        if not is_main:
            return self.report if SUBTASK in shown else "Review", signature, usage
        appended = [block.text for block in blocks[: len(self._last)]] == [block.text for block in self._last]
        thinking = [block.signature or block.thought for block in blocks]
        self.turns.append(
            {
                "is_cut": not appended,
                "unread": usage[1] + usage[2],
                "new": sum(len(block.text) // 3 for block in blocks[len(self._last) :]),
                "has_last_thinking": bool(self.turns) and self.turns[-1]["signature"] in thinking,
                "has_rule": RULE in shown,
                "has_report": REPORT in shown,
                "signature": signature,
            }
        )
        newest = next((block.result for block in reversed(blocks) if block.answers), "")
        step, self._step = self._step, self._step + 1
        if self._is_fetching:
            gone = set(self._results) - {block.result for block in self._last}
            self.fetched_whole.append(any(len(result) > 1000 and result.strip() in newest for result in gone))
        self._last, self._results = blocks, [*self._results, newest]
        if step < len(self.script):
            return self.script[step], signature, usage
        wanted = _REFERENCES[step - len(self.script) :]
        self._is_fetching = bool(wanted and (found := re.search(wanted[0], shown)))
        if self._is_fetching:
            return (self.fetch, {"ref": found[1]}), signature, usage
        return ANSWER, signature, usage

    def _follow(self, blocks):
        """The untrimmed history: the last one, plus this request from the mock's last reply on."""
        calls = [at for at, block in enumerate(blocks) if block.call]
        if not calls:
            self._untrimmed = blocks
            return blocks
        start = calls[-1] - bool(blocks[calls[-1] - 1].signature)
        lasting = {block.text for block in blocks[:start] if block.marked}
        older = [block._replace(marked=block.text in lasting) for block in self._untrimmed]
        self._untrimmed = older + blocks[start:]
        return self._untrimmed

    def _charge(self, api, name, blocks, untrimmed):
        sent, whole = self._caches.setdefault(name, (Cache(api.has_breakpoints), Cache(api.has_breakpoints)))
        usage, model = sent.usage(blocks), self._catalog.model(name)
        self.dollars += _dollars(model, *usage)
        self.untrimmed_dollars += _dollars(model, *whole.usage(untrimmed))
        return usage


def _dollars(model, read, written, plain):
    rates = [tier for tier in model.tiers if tier.above < read + written + plain][-1]
    write = rates.cache_write or rates.input
    return (read * rates.cache_read + written * write + plain * rates.input + _OUTPUT_TOKENS * rates.output) / 1e6


def _check(blocks):
    """Raises `Refused`, or returns the signature of thinking that is made after these blocks."""
    if [block.call for block in blocks if block.call] != [block.answers for block in blocks if block.answers]:
        raise Refused("each tool call needs its result, and each result its call")
    if sum(block.marked for block in blocks) > _MOST_MARKS:
        raise Refused("too many cache breakpoints")
    last = ""
    for block, prefix in _prefixes(blocks):
        if block.signature:
            bound_to, after = block.signature.split("/")
            if bound_to != prefix or last not in ("", after):
                raise Refused(
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                )
            last = bound_to
    return f"{prefix}/{last}"


def _prefixes(blocks):
    """Each block, with a digest of all up to it that is not thinking."""
    digest = hashlib.sha1()
    for block in blocks:
        digest.update(b"" if block.signature else block.text.encode())
        yield block, digest.hexdigest()


class Anthropic:
    has_breakpoints = True

    def __init__(self, body, path):
        self.body, self.model, self.has_tools = body, body["model"], bool(body.get("tools"))

    def blocks(self):
        messages = self.body["messages"]
        roles = [message["role"] for message in messages]
        for before, role, after in zip([None, *roles], roles, [*roles[1:], None], strict=False):
            if role == "system" and (before not in ("user", "system") or after == "user"):
                raise Refused("a system message must follow a user turn, and be last or precede a reply")
        loaded = [tool for tool in self.body.get("tools", []) if not tool.get("defer_loading")]
        blocks = [_block(part) for part in (*loaded, *_listed(self.body.get("system", [])))]
        for message in messages:
            for part in _listed(message["content"]):
                if part["type"] == "text" and not part["text"].strip():
                    raise Refused("text content blocks must not be blank")
                facts = {"answers": part.get("tool_use_id"), "signature": part.get("signature")}
                facts["call"] = part["id"] if part["type"] == "tool_use" else None
                facts["result"] = _texts(part.get("content", "")) if facts["answers"] else ""
                blocks.append(_block({"role": message["role"], **part}, **facts))
        if "cache_control" in self.body:
            blocks[-1] = blocks[-1]._replace(marked=True)
        if self.body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block":
            return [block for block, prefix in _prefixes(blocks) if (block.signature or prefix).startswith(prefix)]
        return blocks

    def events(self, id, said, signature, usage):
        counts = dict(
            zip(("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens"), usage, strict=True)
        )
        head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": self.model, "content": []}
        yield {"type": "message_start", "message": {**head, "usage": {**counts, "output_tokens": 1}}}
        thought = [{"type": "thinking_delta", "thinking": "Next."}, {"type": "signature_delta", "signature": signature}]
        parts = [({"type": "thinking", "thinking": "", "signature": ""}, thought)]
        if isinstance(said, str):
            parts.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": said}]))
        else:
            call = {"type": "tool_use", "id": f"toolu_{id}", "name": said[0], "input": {}}
            parts.append((call, [{"type": "input_json_delta", "partial_json": json.dumps(said[1])}]))
        for index, (start, deltas) in enumerate(parts):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "end_turn" if isinstance(said, str) else "tool_use"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": _OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class Responses:
    has_breakpoints = False

    def __init__(self, body, path):
        self.body, self.model = body, body["model"]
        self.has_tools = bool(body.get("tools")) or body["input"][0].get("type") == "additional_tools"

    def blocks(self):
        items = self.body["input"]
        blocks = [_block({"tools": self.body.get("tools"), "instructions": self.body.get("instructions")})]
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = item.get("type", "message")
            if kind == "reasoning" and not after.get("type", "").endswith("_call"):
                raise Refused("a reasoning item was provided without its required following item")
            if kind.endswith("_call") and item.get("id") and before.get("type") != "reasoning":
                raise Refused("a call was provided without its required reasoning item")
            if kind.endswith("_output"):
                blocks.append(_block(item, answers=item["call_id"], result=_texts(item["output"])))
            elif kind.endswith("_call"):  # one block with its reasoning, which is bound to nothing else
                thought = before.get("encrypted_content")
                blocks.append(_block({**item, "reasoning": thought}, call=item["call_id"], thought=thought))
            elif kind != "reasoning":
                blocks.append(_block(item))
        return blocks

    def events(self, id, said, signature, usage):
        items = [{"type": "reasoning", "id": f"rs_{id}", "summary": [], "encrypted_content": signature}]
        if isinstance(said, str):
            text = {"type": "output_text", "text": said, "annotations": []}
            items = [{"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [text]}]
        elif isinstance(said[1], str):
            call = {"type": "custom_tool_call", "id": f"ctc_{id}", "name": said[0], "input": said[1]}
            items.append({**call, "call_id": f"call_{id}"})
        else:
            namespace, _, name = said[0].rpartition(".")
            call = {"type": "function_call", "id": f"fc_{id}", "namespace": namespace, "name": name}
            items.append({**call, "call_id": f"call_{id}", "arguments": json.dumps(said[1])})
        head = {"id": f"resp_{id}", "object": "response", "model": self.model}
        yield {"type": "response.created", "response": head}
        for index, item in enumerate(items):
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        details = {"cached_tokens": usage[0], "cache_write_tokens": usage[1]}
        counts = {"input_tokens": sum(usage), "input_tokens_details": details, "output_tokens": _OUTPUT_TOKENS}
        counts["total_tokens"] = sum(usage) + _OUTPUT_TOKENS
        yield {
            "type": "response.completed",
            "response": {**head, "status": "completed", "output": items, "usage": counts},
        }


class Gemini:
    has_breakpoints = False

    def __init__(self, body, path):
        self.body, self.model, self.has_tools = body, re.search("models/([^:]+)", path)[1], bool(body.get("tools"))

    def blocks(self):
        blocks = [_block({name: self.body.get(name) for name in ("tools", "systemInstruction")})]
        turns = self.body["contents"]
        for before, turn in zip([{}, *turns], turns, strict=False):
            for part in turn["parts"]:
                call, result = part.get("functionCall"), part.get("functionResponse")
                if call and (before.get("role") != "user" or not part.get("thoughtSignature")):
                    raise Refused("a function call must follow a user turn, and keep its thought signature")
                text = "\n".join(map(str, result["response"].values())) if result else ""
                names = {"call": call and call["name"], "answers": result and result["name"]}
                blocks.append(_block(part, **names, result=text, thought=part.get("thoughtSignature")))
        return blocks

    def events(self, id, said, signature, usage):
        part = {"text": said}
        if not isinstance(said, str):
            part = {"functionCall": {"name": said[0], "args": said[1]}, "thoughtSignature": signature}
        counts = {"promptTokenCount": sum(usage), "cachedContentTokenCount": usage[0]}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        yield {"candidates": [candidate], "usageMetadata": {**counts, "candidatesTokenCount": _OUTPUT_TOKENS}}


def handler_for(model):
    class Handler(BaseHTTPRequestHandler):
        requests = 0

        def do_POST(self):
            data, path = self.rfile.read(int(self.headers["Content-Length"])), self.path.partition("?")[0]
            kinds = {"/messages": Anthropic, "/responses": Responses, ":streamGenerateContent": Gemini}
            kind = next((kind for end, kind in kinds.items() if path.endswith(end)), None)
            if kind is None:
                return self._reply(404, "application/json", "{}")
            Handler.requests += 1
            with open(f"request-{Handler.requests:03}.json", "wb") as kept:  # to look at when a test fails
                kept.write(data)
            api = kind(json.loads(data), path)
            try:
                events = api.events(f"{Handler.requests:020}", *model.answer(api, api.model, api.blocks()))
            except Refused as refusal:
                model.refused.append(f"request {Handler.requests}: {refusal}")
                error = {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}}
                return self._reply(400, "application/json", json.dumps(error))
            lines = (
                f"event: {e['type']}\ndata: {json.dumps(e)}" if "type" in e else f"data: {json.dumps(e)}"
                for e in events
            )
            return self._reply(200, "text/event-stream", "".join(f"{line}\n\n" for line in lines))

        def _reply(self, status, kind, text):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    return Handler
