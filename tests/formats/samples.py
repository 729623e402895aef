"""Made-up logs in each format."""

from tests.builders import assistant, calling, result, system, user


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def tool_use(id, name="lookup"):
    return {"type": "tool_use", "id": id, "name": name, "input": {"order": id}}


def tool_result(id, content):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def thinking(words="Let me see."):
    return {"type": "thinking", "thinking": words, "signature": "c2ln"}


def reasoning(id="rs_1"):
    return {"type": "reasoning", "id": id, "summary": [], "encrypted_content": "gAAAA"}


def function_call(id, /, **fields):
    return {"type": "function_call", "call_id": id, "name": "lookup", "arguments": "{}", **fields}


def function_output(id, output):
    return {"type": "function_call_output", "call_id": id, "output": output}


def said(role, words, **fields):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": words}
    return {"type": "message", "role": role, "content": [part], **fields}


def turn(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def gemini_call(name, **fields):
    return {"functionCall": {"name": name, "args": {}}, **fields}


def gemini_response(name, response):
    return {"functionResponse": {"name": name, "response": response}}


CHAT = {
    "model": "gpt-4o",
    "messages": [
        system("Be brief."),
        user([text("Where is my parcel?"), {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]),
        calling("a", "b", text="Checking."),
        result("a", "In Leeds."),
        result("b", [text("Due"), text("Friday.")]),
        assistant("It comes on Friday.", annotations=[]),
        user("谢谢"),
    ],
}
ANTHROPIC = {
    "model": "claude-sonnet-4-5",
    "max_tokens": 500,
    "system": [text("Be brief.", cache_control={"type": "ephemeral"})],
    "messages": [
        user("Where is my parcel?"),
        assistant([thinking(), text("Checking."), tool_use("a"), tool_use("b")]),
        user([tool_result("a", "In Leeds."), tool_result("b", [text("Due Friday.")]), text("Be quick.")]),
        assistant([{"type": "hologram", "shape": "cube"}, text("It comes on Friday.")]),
        user("谢谢"),
    ],
}
RESPONSES = {
    "model": "gpt-5",
    "instructions": "Be brief.",
    "input": [
        user("Where is my parcel?"),
        reasoning(),
        said("assistant", "Checking.", id="msg_1", phase="commentary"),
        function_call("a", id="fc_1"),
        {"type": "custom_tool_call", "call_id": "b", "name": "shell", "input": "ls"},
        function_output("a", "In Leeds."),
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Due Friday."},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        said("assistant", "It comes on Friday."),
        said("user", "谢谢"),
    ],
}
GEMINI = {
    "system_instruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        turn("user", "Where is my parcel?"),
        turn("model", {"text": "Hm.", "thought": True}, gemini_call("f", thoughtSignature="c2ln"), gemini_call("f")),
        turn("user", gemini_response("f", {"result": "In Leeds."}), gemini_response("f", {"day": 5}), "Be quick."),
        turn("model", "It comes on Friday."),
        turn("user", "谢谢"),
    ],
}
SHAREGPT = {
    "system": "Be brief.",
    "tools": '[{"name": "look.up", "description": "Finds a parcel."}]',
    "conversations": [
        {"from": "human", "value": "Where is my parcel?"},
        {"from": "function_call", "value": '{"name": "look.up", "arguments": {"order": 7}}'},
        {"from": "observation", "value": "In Leeds."},
        {"from": "gpt", "value": "It comes on Friday."},
        {"from": "human", "value": "谢谢"},
    ],
}
REQUESTS = {
    "openai-chat": CHAT,
    "anthropic": ANTHROPIC,
    "openai-responses": RESPONSES,
    "gemini": GEMINI,
    "sharegpt": SHAREGPT,
}


def prompt_event(uuid, parent, content, **fields):
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "sessionId": "s", "message": user(content), **fields}


def reply_event(uuid, parent, id, block, output=5):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    message = assistant([block], id=id, model="claude-opus-4-6", usage={**usage, "output_tokens": output})
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "sessionId": "s", "message": message}


CLAUDE_CODE = [
    {"type": "file-history-snapshot", "messageId": "x", "snapshot": {}, "isSnapshotUpdate": False},
    prompt_event("1", None, "Fix the build."),
    reply_event("2", "1", "m1", text("\n\n"), output=9),
    reply_event("3", "2", "m1", tool_use("a"), output=159),
    prompt_event("4", "3", [tool_result("a", "2 errors")], toolUseResult="2 errors"),
    reply_event("5", "3", "m1", tool_use("b"), output=9),
    {"type": "progress", "uuid": "6", "parentUuid": "5", "data": {"message": {"usage": {"input_tokens": 999}}}},
    prompt_event("7", "6", [tool_result("b", [text(" ")])]),
    reply_event("8", "lost", "m2", text("Fixed. \n")),
]


def rollout(kind, payload):
    return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}


def item(payload):
    return rollout("response_item", payload)


def token_count(last, total):
    usage = {"input_tokens": last, "cached_input_tokens": last // 2, "output_tokens": 10}
    info = {"last_token_usage": usage, "total_token_usage": {"input_tokens": total}}
    return rollout("event_msg", {"type": "token_count", "info": info})


CODEX = [
    rollout("session_meta", {"id": "run-1", "base_instructions": {"text": "You write code."}}),
    rollout("turn_context", {"model": "gpt-5"}),
    rollout("event_msg", {"type": "token_count", "info": None}),
    item(said("user", "Fix the build.")),
    rollout("event_msg", {"type": "user_message", "message": "Fix the build."}),
    item({"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAAA"}),
    item(function_call("a")),
    token_count(100, 100),
    item(function_call("b")),
    item(function_output("a", "2 errors")),
    item(function_output("b", "ok")),
    token_count(100, 100),
    item(function_call("c")),
    item(function_output("c", "ok")),
    token_count(200, 300),
    item(said("assistant", "Fixed.")),
    token_count(400, 700),
]


def node(parent, role, content, recipient="all", name=None):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    message = {"author": {"role": role, "name": name}, "content": content, "recipient": recipient}
    return {"parent": parent, "message": {**message, "metadata": {"model_slug": "gpt-4o"}}}


CHATGPT = {
    "id": "export-1",
    "title": "A fox",
    "current_node": "9",
    "mapping": {
        "0": {"parent": None, "message": None},
        "1": node("0", "user", {"content_type": "user_editable_context", "user_instructions": "Be terse."}),
        "2": node("1", "user", "Hello"),
        "3": node("2", "assistant", "Hi."),
        "old": node("3", "user", "Draw a cat"),
        "older": node("old", "assistant", "No."),
        "4": node("3", "user", "Draw a fox"),
        "5": node("4", "assistant", ""),
        "6": node("5", "assistant", "a red fox", recipient="dalle.text2im"),
        "7": node("6", "tool", {"parts": [{"content_type": "image_asset_pointer"}]}, name="dalle.text2im"),
        "8": node("7", "tool", "Shown.", name="dalle.text2im"),
        "9": node("8", "assistant", "Here it is."),
    },
}
CLAUDE_AI = {
    "uuid": "export-2",
    "chat_messages": [
        {"sender": "human", "text": "Add these.", "content": [text("Add these.")], "attachments": []},
        {
            "sender": "assistant",
            "text": "",
            "content": [
                thinking(),
                {"type": "tool_use", "name": "repl", "input": {"code": "1+1"}},
                {"type": "tool_result", "content": [text("2")]},
                text("It is 2."),
            ],
        },
        {"sender": "human", "text": "", "content": []},
        {"sender": "human", "text": "Thanks", "attachments": [{"extracted_content": "a,b"}]},
    ],
}
LANGCHAIN = [
    {"type": "system", "data": {"content": "Be brief.", "type": "system"}},
    {"type": "human", "content": "Where is my parcel?"},
    {
        "type": "ai",
        "data": {
            "content": [text("Checking."), tool_use("a")],
            "tool_calls": [{"id": "a", "name": "lookup", "args": {"order": "a"}}],
            "usage_metadata": {"input_tokens": 40, "output_tokens": 7},
            "response_metadata": {"model_name": "gpt-4o-mini"},
        },
    },
    {"type": "tool", "data": {"content": "In Leeds.", "tool_call_id": "a"}},
]
APPLICATIONS = {
    "claude-code": CLAUDE_CODE,
    "codex": CODEX,
    "chatgpt": CHATGPT,
    "claude-ai": CLAUDE_AI,
    "langchain": LANGCHAIN,
}


def exchange(history, reply, tokens, id=None, **fields):
    usage = {"prompt_tokens": tokens, "completion_tokens": 5}
    response = {"id": id or f"r{tokens}", "model": "gpt-4o", "choices": [{"message": assistant(reply)}], "usage": usage}
    return {"messages": history, "response": response, **fields}
