"""A chat model for real agents, which follows a script."""

import json
import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from tests.support.releases import ran


class Scripted(BaseChatModel):
    """Makes the calls of its script one at a time, each with a new id, and then ends its turn.

    With no script of its own it takes the words of the user's message for the tools to call. A
    word stands for the first offered tool whose name has it.
    """

    script: list = []  # noqa: RUF012
    label: str = "model"
    temperature: float = 0

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        names = [one["name"] if isinstance(one, dict) else one.name for one in tools]
        return self.bind(offered=names)

    def _reply(self, messages, offered):
        ran(self.label)
        asked = next(message for message in messages if message.type == "human")
        script = self.script or [(word, {"order": 7}) for word in asked.text.split()]
        calls = [(n, args) for word, args in script for n in [_tool_for(word, offered)] if n]
        made = [call["name"] for one in messages for call in getattr(one, "tool_calls", ())]
        done = sum(name in dict(calls) for name in made)
        # As with a real model, the words depend on the prompt.
        text = f"{len(messages[0].text)} {self.temperature}"
        if done >= len(calls):
            return text, []
        name, args = calls[done]
        return text, [{"name": name, "args": args, "id": uuid.uuid4().hex}]

    def _generate(self, messages, stop=None, run_manager=None, offered=(), **options):
        text, calls = self._reply(messages, offered)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    def _stream(self, messages, stop=None, run_manager=None, offered=(), **options):
        text, calls = self._reply(messages, offered)
        chunks = [{**call, "args": json.dumps(call["args"]), "index": 0} for call in calls]
        yield ChatGenerationChunk(message=AIMessageChunk(text))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=chunks))


def _tool_for(word, offered):
    return next((name for name in offered if word in name), None)
