"""The loop that one would write without ctx: orjson and tiktoken over JSONL files of OpenAI chat records."""

import sys

import orjson
import tiktoken

encoding = tiktoken.get_encoding("o200k_base")
total = 0
for path in sys.argv[1:]:
    with open(path, "rb") as lines:
        for line in lines:
            for message in orjson.loads(line)["messages"]:
                calls = [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
                total += 4 + sum(len(encoding.encode_ordinary(text)) for text in (message["content"] or "", *calls))
print(total)
