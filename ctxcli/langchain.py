"""Middleware that trims each request of an agent made with LangChain's `create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ctxcli.core.errors import missing_extra
from ctxcli.trim_setup import PER_CALL
from ctxcli.trimmer import Trimmer

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.structured_output import ToolStrategy
except ImportError:
    raise missing_extra("ctxcli.langchain", "langchain") from None

__all__ = ["TrimMiddleware"]


class TrimMiddleware(AgentMiddleware):
    """Trims what the model is sent, counting the system prompt and the tools. The agent's state stays whole.

    It takes the keywords of `Trimmer`. One that a single call can take, such as `user` or `pin`, may be a function of
    the `ModelRequest`. The model is the agent's own, unless `model` names another.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._per_call = {name: settings.pop(name) for name in PER_CALL if callable(settings.get(name))}
        self._model = settings.get("model")
        self.trimmer = Trimmer(**settings)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        return handler(self._trimmed(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(await asyncio.to_thread(self._trimmed, request))

    def _trimmed(self, request: ModelRequest) -> ModelRequest:
        # The system prompt goes in as a message, so that pins can be added to it.
        prompt = [request.system_message] if request.system_message else []
        settings = {"model": self._model or _name_of(request.model), "tools": [*request.tools, *_schemas(request)]}
        settings |= {name: function(request) for name, function in self._per_call.items()}
        messages = self.trimmer.trim([*prompt, *request.messages], **settings)
        if prompt and messages[0].type == "system":
            return request.override(system_message=messages[0], messages=messages[1:])
        return request.override(system_message=None, messages=messages)


def _name_of(model: object) -> str | None:
    """LangChain's integrations differ in the attribute that has the model's name."""
    names = (getattr(model, attribute, None) for attribute in ("model_name", "model", "model_id"))
    return next((name for name in names if name and isinstance(name, str)), None)


def _schemas(request: ModelRequest) -> list[dict[str, Any]]:
    """The schemas of a structured response, as the tools that LangChain makes of them."""
    specs = ToolStrategy(request.response_format.schema).schema_specs if request.response_format else []
    return [{"name": spec.name, "description": spec.description, "parameters": spec.json_schema} for spec in specs]
