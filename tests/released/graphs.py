"""The graphs whose threads the released databases hold. An edit here makes those threads stale."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from langgraph_validated_saver import ValidatedSaver, progress

PROMPT = ChatPromptTemplate([("system", "Renew within {days} days.")])


class Order(BaseModel):
    domain: str
    years: int = 1


class Renewal(TypedDict, total=False):
    order: Order
    plan: str
    checks: Annotated[list[str], operator.add]
    answer: str


@tool
def price(years: int) -> int:
    """What a certificate costs."""
    return 7 * years


def open_saver(database, encrypted=False):
    serde = JsonPlusSerializer(allowed_msgpack_modules=[(__name__, "Order")])
    if encrypted:
        serde = EncryptedSerializer.from_pycryptodome_aes(serde, key=b"0123456789abcdef")
    return ValidatedSaver(database, serde=serde, queryable=() if encrypted else ["plan"])


def review(state):
    return {"answer": interrupt("Go ahead?")}


def renewal(saver, days=30, **options):
    """Plans, fans out, and waits in a subgraph."""

    def plan(state):
        rule = PROMPT.invoke({"days": days}).messages[0].content
        return {"plan": f"{rule} It costs {price.invoke({'years': state['order'].years})}."}

    def check(job):
        return {"checks": [f"{job['kind']} is fine"]}

    class Decision(TypedDict):
        answer: str

    approval = StateGraph(Decision).add_node(review).add_edge(START, "review").compile()
    builder = StateGraph(Renewal).add_node(plan).add_node(check).add_node("approval", approval)
    builder.add_edge(START, "plan").add_edge("check", "approval")
    builder.add_conditional_edges(
        "plan", lambda state: [Send("check", {"kind": kind}) for kind in ("dns", "http")], ["check"]
    )
    return builder.compile(checkpointer=saver, **options)


def extend(messages, updates):
    return [*messages, *(message for update in updates for message in update)]


CHANNELS = {
    "chat": add_messages,
    "delta chat": DeltaChannel(extend),
    "transcript chat": TranscriptChannel,
}


def chat(saver, kind):
    def reply(state):
        turn = len(state["messages"])
        return {"messages": [AIMessage(f"Reply {turn}. " * 400, id=f"reply {turn}")]}

    state = TypedDict("Chat", {"messages": Annotated[list, CHANNELS[kind]]})  # noqa: UP013
    builder = StateGraph(state).add_node("reply", reply).add_edge(START, "reply")
    return builder.compile(checkpointer=saver)


def question(turn):
    return {"messages": [HumanMessage(f"Question {turn}. " * 300, id=f"question {turn}")]}


def search(saver):
    def count(state):
        if (saved := progress().load()) is None:
            progress().save({"best": 0.25}, done=7, total=10)
        return {"answer": f"{interrupt('Go on?')} from {saved}"}

    return StateGraph(Renewal).add_node(count).add_edge(START, "count").compile(checkpointer=saver)


@task
def double(number):
    return 2 * number


def functional(saver):
    @entrypoint(checkpointer=saver)
    def doubling(number):
        return [double(number).result(), interrupt("Keep it?")]

    return doubling
