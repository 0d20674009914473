"""One decision for a change, and results that are valid under several releases."""

import json

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_validated_saver import StaleCheckpointError, StorageError, UsageError
from tests.support.releases import config_of

SHOP = """
    DAYS = 30
    GREETING = "Hello"

    def joined(old, new):
        return old + new

    class State(TypedDict, total=False):
        terms: str
        text: str
        notes: Annotated[list, joined]
        ok: str

    def research(state):
        return {"terms": f"{DAYS} days", "notes": ["looked up"]}

    def draft(state):
        return {"text": f"{GREETING}, {state['terms']}"}

    def review(state):
        return {"ok": interrupt(state["text"])}

    builder = chain(State, research, draft, review)
"""
WARM = '"Hello"', '"Dear customer"'


def test_covers_threads_of_either_release_whenever_they_are_made(deploy, database):
    old = deploy(SHOP, version="1").start("before")
    new = deploy(SHOP, *WARM, version="2")
    assert new.changed("before") == ("draft",)

    change = new.saver.accept_change(new.graph, ["draft"], reason="only the tone", by="ann")

    assert [(c.node, c.name) for c in change.changes] == [("draft", "GREETING")]
    old.start("later")
    new.start("canary")
    assert new.answer("before")["text"] == new.answer("later")["text"] == "Hello, 30 days"
    assert old.answer("canary")["text"] == "Dear customer, 30 days"
    assert old.saver.accepted_changes() == [change]
    assert json.loads(json.dumps(change.to_dict()))["by"] == "ann"


def test_covers_no_other_node_and_no_further_change(deploy):
    deploy(SHOP).start("t")
    both = deploy(SHOP, *WARM, "= 30", "= 14")
    both.saver.accept_change(both.graph, "draft", reason="only the tone")

    assert both.changed("t") == ("research",)
    assert deploy(SHOP, *WARM).changed("t") == ()
    assert deploy(SHOP, '"Hello"', '"Oi"').changed("t") == ("draft",)


def test_does_not_cover_a_form_that_the_database_did_not_know(deploy):
    deploy(SHOP).start("t")
    new = deploy(SHOP, *WARM)
    new.saver.accept_change(new.graph, "draft", reason="only the tone")
    deploy(SHOP, '"Hello"', '"Oi"').start("rogue")
    assert new.changed("rogue") == ("draft",)


def test_does_not_cover_a_node_of_the_same_name_in_another_graph(deploy):
    deploy(SHOP, name="sales").start("sales")
    deploy(SHOP, '"Hello"', '"Oi"', name="support").start("support")
    support = deploy(SHOP, *WARM, "builder = ", "builder = ", name="support")
    support.module.sales = support.module.builder.compile(name="sales")

    support.saver.accept_change(support.graph, "draft", reason="only the tone")

    assert support.changed("support") == ()
    assert deploy(SHOP, *WARM, name="sales").changed("sales") == ("draft",)


def test_revoking_makes_threads_stale_again_even_those_that_have_gone_on(deploy, database):
    twice = "review)", 'review, ("sign", lambda state: {"ok": interrupt("sign?")}))'
    deploy(SHOP, *twice).start("waiting", "resumed")
    new = deploy(SHOP, *twice, *WARM)
    change = new.saver.accept_change(new.graph, "draft", reason="only the tone")
    new.answer("resumed")

    assert new.saver.revoke_change(change.id).revoked_at is not None

    for thread_id in ("waiting", "resumed"):
        with pytest.raises(StaleCheckpointError, match="GREETING"):
            new.answer(thread_id)
    assert new.saver.accepted_changes() == []
    assert [one.id for one in new.saver.accepted_changes(revoked=True)] == [change.id]


def test_a_changed_reducer_is_accepted_under_the_name_that_the_check_gives(deploy):
    deploy(SHOP).start("t")
    new = deploy(SHOP, "old + new", "[*old, *new][-50:]")
    (cause,) = new.saver.check_all(new.graph).causes

    new.saver.accept_change(new.graph, cause.nodes, reason="no thread has fifty")

    assert cause.nodes == ("reducer of notes",)
    assert new.answer("t")["ok"] == "yes"


def test_neither_invalidation_nor_lost_structure_is_overruled(deploy):
    deploy(SHOP).start("invalid", "t").saver.invalidate("invalid", "draft")
    new = deploy(SHOP, *WARM)
    new.saver.accept_change(new.graph, "draft", reason="only the tone")
    assert new.changed("invalid") == ("draft",)

    renamed = deploy(SHOP, "review", "approve")
    renamed.saver.accept_change(renamed.graph, ["draft", "review"], reason="renamed")
    with pytest.raises(StaleCheckpointError, match="review: is waiting to run"):
        renamed.answer("t")


def test_a_dry_run_and_wrong_arguments_store_nothing(deploy):
    deploy(SHOP).start("t")
    new = deploy(SHOP, *WARM)
    saver, graph = new.saver, new.graph

    assert "draft" in saver.accept_change(graph, "draft", reason="x", dry_run=True).changes
    for nodes, reason, said in [
        ("drft", "x", "draft, review"),
        ([], "x", "Name"),
        ("draft", " ", "reason="),
    ]:
        with pytest.raises(UsageError, match=said):
            saver.accept_change(graph, nodes, reason=reason)
    with pytest.raises(UsageError, match="accepted_changes"):
        saver.revoke_change("'; --")

    assert saver.accepted_changes() == [] and new.changed("t") == ("draft",)


def test_a_job_without_the_key_adds_nothing_to_an_encrypted_database(deploy):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    deploy(SHOP, serde=serde).start("t")
    keyless, keyed = deploy(SHOP, *WARM), deploy(SHOP, *WARM, serde=serde)

    for dry_run in (True, False):
        with pytest.raises(StorageError, match="has no key"):
            keyless.saver.accept_change(keyless.graph, "draft", reason="x", dry_run=dry_run)

    assert keyed.saver.accepted_changes() == []
    keyed.saver.accept_change(keyed.graph, "draft", reason="x")
    assert keyed.changed("t") == ()


def test_refusals_and_acceptances_are_logged_without_users_text(deploy, caplog):
    deploy(SHOP).start("t", "u")
    new = deploy(SHOP, *WARM, version="2")
    caplog.set_level("INFO", "langgraph_validated_saver")

    with pytest.raises(StaleCheckpointError):
        new.answer("t")
    new.saver.accept(new.graph, config_of("t"), reason="Dear is fine")
    change = new.saver.accept_change(new.graph, "draft", reason="Dear is fine")
    new.saver.revoke_change(change.id)

    refusal, of_thread, of_change, revocation = caplog.records
    assert (refusal.event, refusal.thread_id, refusal.nodes) == ("refusal", "t", ["draft"])
    assert (of_thread.event, of_thread.thread_id, of_thread.version) == ("acceptance", "t", "2")
    assert (of_change.change_id, of_change.nodes, of_change.version) == (change.id, ["draft"], "2")
    assert (revocation.change_id, revocation.outcome) == (change.id, "revoked")
    assert "Dear" not in caplog.text and "Hello" not in caplog.text


async def test_each_method_has_an_async_twin(deploy):
    deploy(SHOP, version="1").start("t")
    new = deploy(SHOP, *WARM)
    saver, graph = new.saver, new.graph

    change = await saver.aaccept_change(graph, ["draft"], reason="warmer")
    assert await saver.aaccepted_changes() == [change]
    assert (await saver.acheck_all(graph)).passed
    revoked = await saver.arevoke_change(change.id)
    survey, report = await saver.acheck_all(graph), await saver.acheck(graph, config_of("t"))
    (release,) = await saver.areleases()

    data = json.loads(json.dumps([one.to_dict() for one in (revoked, survey, report, release)]))
    assert data[0]["revoked_at"] and data[1]["stale"] == 1 and data[2]["stale"]
    assert (data[3]["version"], data[3]["unfinished"]) == ("1", 1)


def test_an_accepted_thread_is_still_fresh_after_a_rollback(deploy):
    old = deploy(SHOP).start("t")
    new = deploy(SHOP, *WARM, "old + new", "[*old, *new][-50:]")
    new.saver.accept(new.graph, config_of("t"), reason="only the tone")

    assert new.changed("t") == ()
    assert deploy(SHOP, '"Hello"', '"Oi"').changed("t") == ("draft",)
    assert old.answer("t")["ok"] == "yes"


def test_accepting_one_node_of_a_thread_leaves_the_others_stale(deploy):
    deploy(SHOP).start("t")
    new = deploy(SHOP, *WARM, "= 30", "= 14")

    event = new.saver.accept(new.graph, config_of("t"), reason="only the tone", nodes="draft")

    assert [change["name"] for change in event.details["changes"]] == ["GREETING"]
    assert new.changed("t") == ("research",)
    with pytest.raises(UsageError, match="no node"):
        new.saver.accept(new.graph, config_of("t"), reason="x", nodes="drft")


def test_a_job_without_a_label_is_as_new_as_the_server_with_its_code(deploy):
    deploy(SHOP, *WARM).start("earlier job")
    old = deploy(SHOP, version="1").start("t")
    deploy(SHOP, *WARM, version="2").start("served")
    assert old.saver.check(old.graph, config_of("served")).worker_out_of_date
    job = deploy(SHOP, *WARM)

    job.saver.rerun(job.graph, config_of("t"))
    job.saver.invalidate("served", "draft")
    job.saver.rerun(job.graph, config_of("served"))

    assert job.answer("t")["text"] == "Dear customer, 30 days"


def test_releases_counts_the_unfinished_threads_of_each_label(deploy, database):
    first = deploy(SHOP, version="1").start("a", "b", "c")
    first.answer("c")
    second = deploy(SHOP, version="2").start("d")
    second.answer("d")
    deploy(SHOP).start("e")

    found = second.saver.releases()

    assert [(one.version, one.unfinished) for one in found] == [("1", 2), ("2", 0), (None, 1)]
    waiting = {one.thread_id: one.updated_at for one in first.saver.threads()}
    assert [one.oldest for one in found] == [waiting["a"], None, waiting["e"]]
