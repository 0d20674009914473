"""The graph of the threads that hold what version 2 added. An edit here makes them stale."""

import operator
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from langgraph_validated_saver import Migration, ValidatedSaver
from tests.support.releases import ran

ORDER = {"items": ["tea", "milk"]}
APPROVER = {"approver": {"id": 7, "roles": ["finance"]}}
CENTS = Migration("cents", migrate=lambda state: state | {"total": state["total"] * 100})
MODEL = ParrotFakeChatModel()


class Sale(TypedDict, total=False):
    items: list[str]
    reserved: str
    letter: str
    shelves: Annotated[list[str], operator.add]
    total: int
    answers: Annotated[list[str], operator.add]


def open_saver(database, encrypted=False, **options):
    if encrypted:
        options["serde"] = EncryptedSerializer.from_pycryptodome_aes(key=b"0123456789abcdef")
    else:
        options["queryable"] = ["stock"]
    return ValidatedSaver(database, version="2.0", record=True, **options)


@tool
def hold(item: str) -> str:
    """Set an item aside."""
    return f"{item} is held"


def write(state):
    prompt = Path(__file__).with_name("letter.txt").read_text("utf-8").strip()
    return {"letter": MODEL.invoke(f"{prompt} {', '.join(state['items'])}").content}


def write_in_steps(state):
    lines = Path(__file__).with_name("letter.txt").read_text("utf-8").splitlines()
    reply = MODEL.invoke(" ".join([*lines, ", ".join(state["items"])]))
    return {"letter": reply.content}


def pay(state):
    return {"answers": [interrupt(f"Pay {state['total']}?")]}


def ship(state):
    return {"answers": [interrupt("Ship it?")]}


def build(saver, write=write, held=0, shelf="A", unit_price=5):
    """Calls a tool and a model, fans out, and asks two questions."""

    def reserve(state):
        return {"reserved": hold.invoke({"item": state["items"][held]})}

    def stock(job):
        ran(job["item"])
        return {"shelves": [f"{job['item']} on {shelf}"]}

    def price(state):
        return {"total": unit_price * len(state["items"])}

    def each_item(state):
        return [Send("stock", {"item": item}) for item in state["items"]]

    builder = StateGraph(Sale).add_sequence([reserve, ("write", write)])
    builder.add_sequence([stock, price, pay, ship]).add_edge(START, "reserve")
    builder.add_conditional_edges("write", each_item, ["stock"])
    return builder.compile(checkpointer=saver, name="shop")


def first(saver):
    return build(saver)


def refactored(saver):
    return build(saver, write=write_in_steps)


def load_refactored():
    return refactored(ValidatedSaver())
