"""A provider that binds thinking to the request that made it, and caches only at breakpoints. It shares no code with
the product. Each dialect builds one API's requests, and lists a request's parts in the order of its prompt."""

import json
from typing import NamedTuple

CLAUDE = "claude-opus-5-5"
EPHEMERAL = {"type": "ephemeral"}
_MARKS = ("cache_control", "prompt_cache_breakpoint")


class Part(NamedTuple):
    text: str
    marked: bool = False
    signature: str = ""


def _part(role, block):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    bare = {key: value for key, value in block.items() if key not in (*_MARKS, "type")}
    return Part(json.dumps([role, bare], sort_keys=True), any(map(block.get, _MARKS)), block.get("signature", ""))


def _listed(content):
    return [content] if isinstance(content, str) else content or []


class Anthropic:
    look_back, thinks = 20, True

    def __init__(self, automatic):
        self.automatic = automatic

    def user(self, text):
        return [{"role": "user", "content": [{"type": "text", "text": text}]}]

    def result(self, id, text):
        return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]}]

    def reply(self, signature, text, id=None):
        said = {"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": text}}
        thought = [{"type": "thinking", "thinking": "Hm.", "signature": signature}] if signature else []
        return [{"role": "assistant", "content": [*thought, said if id else {"type": "text", "text": text}]}]

    def body(self, history):
        body = {"model": CLAUDE, "max_tokens": 500, "system": "Be kind.", "thinking": {"type": "adaptive"}}
        if self.automatic:
            return body | {"cache_control": EPHEMERAL, "messages": history}
        last = {"role": "user", "content": [history[-1]["content"][0] | {"cache_control": EPHEMERAL}]}
        return body | {"messages": [*history[:-1], last]}

    def parts(self, body):
        parts = [_part("system", block) for block in _listed(body["system"])]
        parts += [_part(turn["role"], block) for turn in body["messages"] for block in _listed(turn["content"])]
        return [*parts[:-1], parts[-1]._replace(marked=True)] if "cache_control" in body else parts


class Bedrock:
    look_back, thinks = 20, True

    def user(self, text):
        return [{"role": "user", "content": [{"text": text}]}]

    def result(self, id, text):
        return [{"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": text}]}}]}]

    def reply(self, signature, text, id=None):
        said = {"toolUse": {"toolUseId": id, "name": "Read", "input": {"file_path": text}}} if id else {"text": text}
        thought = [{"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}] * bool(signature)
        return [{"role": "assistant", "content": [*thought, said]}]

    def body(self, history):
        last = {"role": "user", "content": [*history[-1]["content"], {"cachePoint": {"type": "default"}}]}
        tools = {"tools": [{"toolSpec": {"name": "Read", "inputSchema": {"json": {"type": "object"}}}}]}
        prompt = {"modelId": f"anthropic.{CLAUDE}", "system": [{"text": "Be kind."}], "toolConfig": tools}
        return prompt | {"messages": [*history[:-1], last]}

    def parts(self, body):
        parts = []
        for turn in [{"role": "system", "content": body["system"]}, *body["messages"]]:
            for block in turn["content"]:
                if "cachePoint" in block:
                    parts[-1] = parts[-1]._replace(marked=True)
                else:
                    parts.append(_part(turn["role"], block.get("reasoningContent", {}).get("reasoningText", block)))
        return parts


class Chat:
    """OpenAI's own, which puts a breakpoint at the end and looks back nowhere, or a gateway's to Claude."""

    def __init__(self, thinks):
        self.thinks, self.look_back = thinks, 20 if thinks else 1

    def user(self, text):
        return [{"role": "user", "content": text}]

    def result(self, id, text):
        return [{"role": "tool", "tool_call_id": id, "content": text}]

    def reply(self, signature, text, id=None):
        call = {"id": id, "type": "function", "function": {"name": "Read", "arguments": json.dumps({"path": text})}}
        thought = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": signature}]}
        said = {"content": None, "tool_calls": [call]} if id else {"content": text}
        return [{"role": "assistant", **said, **(thought if signature else {})}]

    def body(self, history):
        messages = [{"role": "system", "content": "Be kind."}, *history]
        if not self.thinks:
            return {"model": "gpt-5.6-sol", "messages": messages}
        marked = [{"type": "text", "text": history[-1]["content"], "cache_control": EPHEMERAL}]
        return {"model": f"anthropic/{CLAUDE}", "messages": [*messages[:-1], history[-1] | {"content": marked}]}

    def parts(self, body):
        lists = ((turn["role"], turn.get(key)) for turn in body["messages"] for key in self._FIELDS)
        parts = [_part(role, block) for role, blocks in lists for block in _listed(blocks)]
        return parts if self.thinks else [*parts[:-1], parts[-1]._replace(marked=True)]

    _FIELDS = ("thinking_blocks", "content", "tool_calls")


class Responses:
    look_back, thinks = 1, False

    def user(self, text):
        return [{"role": "user", "content": text}]

    def result(self, id, text):
        return [{"type": "function_call_output", "call_id": id, "output": text}]

    def reply(self, signature, text, id=None):
        call = {"type": "function_call", "call_id": id, "name": "Read", "arguments": json.dumps({"path": text})}
        return [call if id else {"role": "assistant", "content": text}]

    def body(self, history):
        return {"model": "gpt-5.6-sol", "instructions": "Be kind.", "input": history}

    def parts(self, body):
        said = ((item.get("role"), item.get("content") or item.get("output") or [item]) for item in body["input"])
        parts = [_part(role, block) for role, blocks in said for block in _listed(blocks)]
        return [_part("system", body["instructions"]), *parts[:-1], parts[-1]._replace(marked=True)]


DIALECTS = {
    "anthropic": Anthropic(automatic=False),
    "anthropic-automatic": Anthropic(automatic=True),
    "bedrock": Bedrock(),
    "claude-in-chat-format": Chat(thinks=True),
    "openai-chat": Chat(thinks=False),
    "openai-responses": Responses(),
}


class Provider:
    def __init__(self, dialect):
        self._dialect, self._cache, self._last_end = dialect, set(), 0
        self.reads = []  # for each request, the characters that came from the cache

    def answer(self, body):
        """The signature of the reply's thinking. Fails where the provider would refuse the request."""
        parts, said, last_signature = self._dialect.parts(body), "", None
        for part in parts:
            if part.signature:
                made_on, follows = part.signature.split(":")
                assert made_on == str(hash(said)), "thinking is bound to a different conversation"
                assert last_signature in (None, follows), "thinking is missing from between other blocks"
                last_signature = made_on
            else:
                said += part.text
        marks = [index for index, part in enumerate(parts) if part.marked]
        assert len(marks) <= 4, "too many breakpoints"
        # OpenAI also finds the entry that its own breakpoint wrote at the end of the last request.
        searched = {self._last_end, *(mark - back for mark in marks for back in range(self._dialect.look_back))}
        prefixes = {index: "".join(part.text for part in parts[: index + 1]) for index in searched}
        read = max((len(prefix) for prefix in prefixes.values() if prefix in self._cache), default=0)
        self.reads.append(read)
        self._cache.update(prefixes[mark] for mark in marks)
        self._last_end = 0 if self._dialect.thinks else len(parts) - 1
        return f"{hash(said)}:{last_signature}" if self._dialect.thinks else ""
