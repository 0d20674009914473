"""A `create_agent` service with approvals goes through a dozen ordinary deploys.

Before each deploy, six threads are left waiting for an approval. After it, each is approved. Where
that is refused, the thread is repaired, with no `allow=`, and approved again. Run with `-s` for the
counts.
"""

from collections import Counter
from typing import NamedTuple

import pytest
from langgraph.types import Command

from langgraph_validated_saver import SideEffectError, StaleCheckpointError, ValidatedSaver
from tests.support.releases import App, config_of

SERVICE = '''
import logging
from langchain.agents import create_agent
from langchain.agents.middleware import *
from langchain_core.tools import tool
from tests.repair.agents import Scripted
log = logging.getLogger("shop")
@declare(side_effects=False)
@tool
def look_up(order: int) -> str:
    """Looks an order up."""
    get(f"orders/{order}")
    return "50 EUR"
@tool
def refund(order: int) -> str:
    """Refunds an order."""
    post("refund")
    return "refunded"
@tool
def email(order: int) -> str:
    """Writes to the customer."""
    post("email")
    return "sent"
@tool
def cancel(order: int) -> str:
    """Cancels an order."""
    post("cancel")
    return "cancelled"
@tool
def track(order: int) -> str:
    """Finds a parcel."""
    return "on its way"
@before_model
def check_length(state, runtime):
    if len(state["messages"]) > 100:
        raise ValueError("The conversation is too long.")
def build(saver):
    review = HumanInTheLoopMiddleware({refund.name: True, "email": True})
    return create_agent(
        Scripted(temperature=0),
        [look_up, refund, email, cancel],
        system_prompt="Help.",
        middleware=[review],
        checkpointer=saver,
    )
'''
# What each thread asks for, and the tools that it has run by the time of the deploy.
THREADS = {
    "look_up refund": {"look_up"},
    "email": set(),
    "look_up refund email": {"look_up", "refund"},
}
MODEL = "the model"


class Deploy(NamedTuple):
    edit: tuple
    # What it changes: a tool's body, or what the model is told or the graph does at every turn.
    changes: str | None
    changes_an_act: bool = False


DEPLOYS = {
    "a prompt": Deploy(("Help.", "Help the customer."), MODEL),
    "an unused tool's body": Deploy(('"cancelled"', '"called off"'), "cancel"),
    "a new tool": Deploy(("email, cancel]", "email, cancel, track]"), MODEL),
    "a limit on calls": Deploy(
        ("[review]", "[ModelCallLimitMiddleware(run_limit=9), review]"), MODEL
    ),
    "a lookup's body": Deploy(('"50 EUR"', '"EUR 50"'), "look_up"),
    "a log line": Deploy(('post("refund")', 'log.info("Refunding")\n    post("refund")'), None),
    "an unused tool's name": Deploy(
        ("def cancel", "def call_off", " cancel,", " call_off,"), MODEL
    ),
    "a waiting tool's body": Deploy(('"sent"', '"delivered"'), "email"),
    "a middleware of its own": Deploy(("review]", "check_length, review]"), MODEL),
    "the temperature": Deploy(("temperature=0", "temperature=0.5"), MODEL),
    "a used tool's body": Deploy(('"refunded"', '"paid back"'), "refund", True),
    "a used tool's name": Deploy(
        ("@tool\ndef refund", '@tool("issue_refund")\ndef refund'), MODEL, True
    ),
}


def approve(app, thread_id):
    (question,) = app.saver.questions(thread_id)
    decision = {"decisions": [{"type": "approve"}]}
    app.graph.invoke(Command(resume={question.id: decision}), config_of(thread_id))


def start(app, thread_id, request, streamed):
    mode = "messages" if streamed else "values"
    list(app.graph.stream({"messages": [request]}, config_of(thread_id), stream_mode=mode))
    if "refund" in THREADS[request]:
        approve(app, thread_id)


def outcome_of_click(app, thread_id):
    try:
        approve(app, thread_id)
    except StaleCheckpointError:
        try:
            app.saver.rerun(app.graph, config_of(thread_id))
        except SideEffectError:
            return "not mended"
        approve(app, thread_id)
        return "mended"
    return "applied"


@pytest.mark.slow
def test_a_service_goes_through_a_dozen_deploys(tmp_path, world, server):
    counts, faults = Counter(), []
    with ValidatedSaver(tmp_path / "runs.db") as saver:
        app = App(tmp_path, saver)
        app.release(world + SERVICE)
        for name, deploy in DEPLOYS.items():
            threads = {
                (request, mode): f"{name} {request} {mode}"
                for request in THREADS
                for mode in (0, 1)
            }
            for (request, streamed), thread_id in threads.items():
                start(app, thread_id, request, streamed)
            app.edit(*deploy.edit)
            for (request, _), thread_id in threads.items():
                server.requests.clear()
                outcome = outcome_of_click(app, thread_id)
                counts[outcome] += 1
                if deploy.changes_an_act and "refund" in THREADS[request]:
                    expected = {"not mended"}
                elif deploy.changes in (MODEL, *THREADS[request]):
                    expected = {"applied", "mended"}
                else:
                    expected = {"applied"}
                acts = [one for one in server.requests if one.startswith("POST")]
                approved = [] if outcome == "not mended" else [f"POST /{request.split()[-1]}"]
                if outcome not in expected or acts != approved:
                    faults.append((thread_id, outcome, acts))
    print(dict(counts))
    assert faults == []
