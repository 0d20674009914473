"""Over random edits, contexts and migrations, `check_all` foretells a run or says it cannot."""

import random
from collections import Counter

import pytest
from langgraph.types import Command

from langgraph_validated_saver import Migration, RepairError, StaleCheckpointError
from tests.support.releases import config_of

SHOP = """
    from langgraph.runtime import Runtime

    RATE = 2
    LIMIT = 100
    FOOTER = "Thanks"

    @dataclasses.dataclass
    class Context:
        tenant: str = ""
        tone: str = "dry"

    class Offer(BaseModel):
        price: int

    def joined(old, new):
        return old + new

    class State(TypedDict, total=False):
        size: int
        offer: Offer
        text: str
        notes: Annotated[list, joined]

    def quote(state):
        return {"offer": Offer(price=RATE), "notes": ["quoted"]}

    def route(state):
        return "draft" if state["size"] < LIMIT else "review"

    def draft(state, runtime: Runtime[Context]):
        return {"text": f"{runtime.context.tenant} {runtime.context.tone}"}

    def review(state):
        interrupt("Send?")

    def send(state):
        return {"text": FOOTER}

    builder = StateGraph(State, context_schema=Context)
    builder.add_node(quote).add_node(draft).add_node("review", review).add_node(send)
    builder.add_edge(START, "quote").add_conditional_edges("quote", route)
    builder.add_edge("draft", "review").add_edge("review", "send")
"""
EDITS = [
    ("RATE = 2", "RATE = 3"),
    ("LIMIT = 100", "LIMIT = 50"),
    ('"Thanks"', '"Regards"'),
    ('tone: str = "dry"', 'tone: str = "warm"'),
    ("tenant} {", "tenant}: {"),
    ("old + new", "[*old, *new][-9:]"),
    ('"review"', '"approve"'),
    ("notes", "history"),
    ("price", "cost"),
    ("size: int", "size: float"),
    ("text: str", "text: list"),
    ("add_node(quote)", "add_node('log', send).add_node(quote).add_edge('draft', 'log')"),
    ('f"{runtime', 'f"{runtime.context.tenant.upper()} {runtime'),
    ("def send(state):", "def send(state):\n        # A comment."),
]
MIGRATIONS = [
    Migration("approve", renames={"review": "approve"}),
    Migration("history", migrate=lambda s: {k: v for k, v in s.items() if k != "notes"}),
    Migration("offer", migrate=lambda s: {k: v for k, v in s.items() if k != "offer"}),
    Migration("fragile", migrate=lambda s: {**s, "size": 90 // (s["size"] - 1)}),
]
TENANTS = ["acme", "bolt"]


def outcome_of_run(app, thread_id, status, tenant):
    given = {"size": 2} if status == "done" else Command(resume="yes")
    try:
        app.graph.invoke(given, config_of(thread_id), context=app.module.Context(tenant))
    except (StaleCheckpointError, RepairError):
        return "refused"
    return "taken"


def play(deploy, seed):
    """One deploy. Returns what the check said of each thread, and what its next run then did."""
    chance = random.Random(seed)
    old, tenants = deploy(SHOP), {}
    for number in range(8):
        thread_id, tenant = f"t{number}", chance.choice(TENANTS)
        context = old.module.Context(tenant)
        stop = chance.choice([None, None, ["quote"], ["send"]])
        given = {"size": chance.choice([1, 70, 500])}
        old.start(thread_id, given=given, context=context, interrupt_before=stop)
        if chance.random() < 0.3:
            old.answer(thread_id, context=context, interrupt_before=stop)
        tenants[thread_id] = tenant if chance.random() < 0.7 else "moved"

    edits = [text for edit in chance.sample(EDITS, chance.randint(0, 3)) for text in edit]
    migrations = [one for one in MIGRATIONS if chance.random() < 0.25]
    scope = chance.choice(["ran", "ran", "since_answer", "graph"])
    new = deploy(SHOP, *edits, migrations=migrations, scope=scope)
    knows_contexts = chance.random() < 0.6
    context = (lambda thread_id: new.module.Context(tenants[thread_id])) if knows_contexts else None
    for cause in new.saver.check_all(new.graph, context=context).causes:
        if cause.nodes and chance.random() < 0.5:
            new.saver.accept_change(new.graph, chance.choice(cause.nodes), reason="harmless")

    survey = new.saver.check_all(new.graph, context=context)
    said = dict.fromkeys(tenants, "taken")
    said |= {name: "cannot tell" for group in survey.undecided for name in group.thread_ids}
    said |= {name: "refused" for cause in survey.causes for name in cause.thread_ids}
    assert survey.passed == (set(said.values()) == {"taken"})
    assert not survey.other and (not knows_contexts or not survey.undecided), survey
    statuses = {thread.thread_id: thread.status for thread in new.saver.threads()}
    for thread_id, tenant in tenants.items():
        alone = new.saver.check(new.graph, config_of(thread_id), context=new.module.Context(tenant))
        happened = outcome_of_run(new, thread_id, statuses[thread_id], tenant)
        assert statuses[thread_id] == "done" or alone.stale == (happened == "refused"), alone
        assert said[thread_id] in (happened, "cannot tell"), f"{thread_id} after {edits}\n{survey}"
        yield said[thread_id], happened
        new.saver.delete_thread(thread_id)
    for change in new.saver.accepted_changes():
        new.saver.revoke_change(change)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 80), marks=pytest.mark.slow)])
def test_check_equals_the_verdict_of_the_run_or_cannot_tell(deploy, seeds):
    pairs = Counter(pair for seed in seeds for pair in play(deploy, seed))

    # The cases must include each way to agree, and a doubt that was needed.
    assert min(pairs["taken", "taken"], pairs["refused", "refused"]) > len(seeds)
    assert pairs["cannot tell", "refused"]
