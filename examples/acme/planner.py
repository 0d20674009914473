"""The node that asks a chat model what to renew, and checks the reply."""

import json
from collections import Counter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.utils.json import parse_json_markdown
from pydantic import BaseModel, ValidationError

from langgraph_validated_saver import declare

from .state import AgentState, ScanResult

PLANNER_PROMPT = """\
You plan TLS certificate renewals. Put each domain in exactly one group.
urgent: no usable certificate, or one that expires within 7 days.
routine: a certificate that expires within {threshold} days.
skip: all the others.
Reply with one JSON object: the lists "urgent", "routine" and "skip", and a string "notes".
"""


class RenewalPlan(BaseModel):
    """The model's reply: each domain in one of three groups."""

    urgent: list[str]
    routine: list[str]
    skip: list[str]
    notes: str = ""


@declare(side_effects=False)
def renewal_planner(state: AgentState, *, llm: BaseChatModel) -> dict[str, Any]:
    """Queue the urgent domains, then the routine ones."""
    results, threshold = state["scan_results"], state["renewal_threshold_days"]
    rules = SystemMessage(PLANNER_PROMPT.format(threshold=threshold))
    reply = llm.invoke([rules, HumanMessage(json.dumps(results))])
    update: dict[str, Any] = {"messages": [reply.model_copy(update={"name": "renewal_planner"})]}
    try:
        plan = read_plan(reply.text, results)
        update["pending_renewals"] = plan.urgent + plan.routine
    except ValueError as problem:
        # A bad reply must not let a certificate lapse.
        due = [r["domain"] for r in results if (r["days_left"] or 0) <= threshold]
        entry = f"renewal_planner: {problem}; renewing by the threshold instead"
        update |= {"pending_renewals": due, "error_log": [*state["error_log"], entry]}
    return update


def read_plan(reply: str, results: list[ScanResult]) -> RenewalPlan:
    """Raises ValueError unless the reply is a safe plan for exactly the scanned domains."""
    try:
        plan = RenewalPlan.model_validate(parse_json_markdown(reply, parser=json.loads))
    except (json.JSONDecodeError, RecursionError, ValidationError):
        raise ValueError("the reply is not JSON with urgent, routine and skip lists") from None
    mentions = Counter(plan.urgent + plan.routine + plan.skip)
    managed = {result["domain"] for result in results}
    faults = {
        "names unmanaged domains": mentions.keys() - managed,
        "leaves out": managed - mentions.keys(),
        "repeats": {domain for domain, count in mentions.items() if count > 1},
        "skips domains with no usable certificate": (
            {result["domain"] for result in results if result["problem"]} & set(plan.skip)
        ),
    }
    for fault, domains in faults.items():
        if domains:
            raise ValueError(f"the reply {fault}: {sorted(domains)}")
    return plan
