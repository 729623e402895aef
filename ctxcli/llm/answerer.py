"""Has a model answer a logged request, so that replay can compare trimmed with untrimmed."""

from dataclasses import dataclass

from ctxcli.core.transcript import Json
from ctxcli.llm.client import Client, Question, Tally
from ctxcli.llm.endpoint import Reply, Unusable

NO_ANSWER = "[no answer"  # how the text starts that stands for an answer that could not be had
# The rest of a logged request, such as streaming, storage and sampling, was meant for another call.
_SENT = ("messages", "tools", "tool_choice", "functions", "function_call", "response_format")
_LONGEST_ANSWER = 1000
_USUAL_ANSWER = 250


@dataclass(frozen=True)
class Answerer:
    client: Client

    def dry_run(self, tally: Tally) -> "Answerer":
        return Answerer(self.client.dry_run(tally))

    def answer(self, request: Json) -> str:
        """The reply to an OpenAI chat body: its text, then a line for each tool call."""
        body = {name: request[name] for name in _SENT if request.get(name)}
        said = "\n".join(str(message.get("content")) for message in body["messages"])
        question = Question({**body, "max_tokens": _LONGEST_ANSWER, "temperature": 0}, _flaw, _USUAL_ANSWER, said)
        try:
            reply = self.client.ask(question)
        except Unusable as failure:
            self.client.warn_once(self.client.excuse(failure, "answer", "the comparison goes on without it"))
            return f"{NO_ANSWER}: {failure.reason}]"
        return f"{reply.text} [cut off]" if reply.cut_off else reply.text


def _flaw(reply: Reply) -> str | None:
    return None if reply.text else "the reply was empty"
