"""A chat model that stands for a provider's: its replies differ from call to call."""

import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from tests.support.releases import ran


class Scripted(BaseChatModel):
    """Calls the first tool that it is offered, and otherwise says something new."""

    temperature: float = 0

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[[one.name, one.description] for one in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        ran("model")
        reply = AIMessage(f"reply {uuid.uuid4().int % 10**9}")
        if tools and not isinstance(messages[-1], ToolMessage):
            call = {"name": tools[0][0], "args": {"query": "q"}, "id": f"call-{uuid.uuid4().int}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


# As a provider's class is.
Scripted.__module__ = "langchain_core.language_models"
