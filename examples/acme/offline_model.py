"""A rule-based stand-in for a language model, so that the demo needs no key and no network."""

import json
import re
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class RuleBasedPlanner(BaseChatModel):
    """Not a language model: it finds the two limits in the planner's prompt and applies them."""

    @property
    def _llm_type(self) -> str:
        return "rule-based-planner"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        limits = {group: _limit(group, messages[0].text) for group in ("urgent", "routine")}
        groups: dict[str, list[str]] = {"urgent": [], "routine": [], "skip": []}
        for result in json.loads(messages[-1].text):
            days_left = result["days_left"] or 0
            group = next((name for name, days in limits.items() if days_left <= days), "skip")
            groups[group].append(result["domain"])
        notes = f"Urgent within {limits['urgent']} days, routine within {limits['routine']}."
        reply = AIMessage(json.dumps({**groups, "notes": notes}))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _limit(group: str, prompt: str) -> int:
    rule = re.search(rf"^{group}:.*?within (\d+) days", prompt, re.MULTILINE | re.IGNORECASE)
    if rule is None:
        raise ValueError(
            f'The offline model needs a prompt line like "{group}: ... within 7 days". '
            "Restore it, or pass a real model to build_graph(model=...)."
        )
    return int(rule[1])
