"""A chat model and a tool that stand for a provider's: their replies differ from call to call."""

import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool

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


class Search(BaseTool):
    """Finds something new each time."""

    name: str = "web"
    description: str = "Search the web."
    results: int = 1

    def _run(self, query: str):
        ran("search")
        return [{"rank": rank, "page": uuid.uuid4().int % 10**9} for rank in range(self.results)]


# As a provider's classes are.
Search.__module__ = "langchain_core.tools"
Scripted.__module__ = "langchain_core.language_models"
