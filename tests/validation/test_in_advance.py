"""A check ahead of the resume says so where it cannot tell, and does not pass."""

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from langgraph_validated_saver import Migration, StaleCheckpointError, UsageError
from langgraph_validated_saver.storage import captures
from tests.faults.raw import connect, is_postgres
from tests.support.releases import config_of

SERVICE = """
    import types

    SETTING

    class State(TypedDict, total=False):
        text: str

    def write(state):
        return {"text": str(READING)}

    def review(state):
        interrupt("Send?")

    builder = chain(State, write, review)
"""
START_UPS = {
    "global": (
        "model = None\n    def start():\n        global model\n        model = 'big'",
        "model",
    ),
    "new global": ("def start():\n        global model\n        model = 'big'", "model"),
    "attribute": (
        "app = types.SimpleNamespace(model=None)\n    def start():\n        app.model = 'big'",
        "app.model",
    ),
    "item": ("shared = {}\n    def start():\n        shared['model'] = 'big'", "shared['model']"),
    "optional item": (
        "shared = {}\n    def start():\n        shared.update(model='big')",
        "shared.get('model')",
    ),
    "list": ("models = []\n    def start():\n        models.append('big')", "models"),
    "new attribute": (
        "app = types.SimpleNamespace()\n    def start():\n        app.model = 'big'",
        "app.model",
    ),
}


@pytest.mark.parametrize("kind", START_UPS)
def test_a_variable_that_start_up_sets_is_no_change_and_no_pass(deploy, kind):
    setting, reading = START_UPS[kind]
    source = SERVICE.replace("SETTING", setting).replace("READING", reading)
    server = deploy(source)
    server.module.start()
    server.start("t")
    pipeline = deploy(source)

    survey = pipeline.saver.check_all(pipeline.graph)

    assert (survey.stale, survey.passed) == (0, False), str(survey)
    assert "is not set until the app has started" in survey.undecided[0].reason
    with pytest.raises(UsageError, match="until the app has started"):
        pipeline.saver.accept_change(pipeline.graph, "write", reason="x")
    pipeline.module.start()
    assert pipeline.saver.check_all(pipeline.graph).passed
    edited = deploy(source, "str(", "repr(")
    assert edited.saver.check_all(edited.graph).stale == 1


def test_a_name_that_nothing_assigns_any_more_is_a_change(deploy):
    source = SERVICE.replace("SETTING", "draft_model = 'big'").replace("READING", "draft_model")
    deploy(source).start("t")
    edited = deploy(source, "draft_model = 'big'", "")

    survey = edited.saver.check_all(edited.graph)

    assert (survey.stale, len(survey.undecided)) == (1, 0), str(survey)


def test_a_value_that_a_release_empties_is_a_change(deploy):
    source = SERVICE.replace("SETTING", "model = 'big'").replace("READING", "model")
    deploy(source).start("t")
    assert deploy(source, "'big'", "None").changed("t") == ("write",)


TENANTS = """
    from langgraph.runtime import Runtime

    @dataclasses.dataclass
    class Context:
        email: str
        prompt: str = "Be brief."

    class State(TypedDict, total=False):
        text: int

    def write(state, runtime: Runtime[Context]):
        return {"text": len(runtime.context.email + runtime.context.prompt)}

    def review(state):
        interrupt("Send?")

    builder = StateGraph(State, context_schema=Context).add_sequence([write, review])
    builder.add_edge(START, "write")
"""


def test_each_thread_is_judged_under_its_own_context(deploy, database):
    app = deploy(TENANTS)
    for name in ("ann", "bob", "cy"):
        app.start(name, context={"email": f"{name}@example.com"})
    emails = {"ann": "ann@example.com", "bob": "bob@example.com", "cy": "moved@example.com"}

    unknown = app.saver.check_all(app.graph)
    known = app.saver.check_all(app.graph, context=lambda name: {"email": emails[name]})

    assert [group.thread_ids for group in unknown.undecided] == [["ann", "bob", "cy"]]
    assert (known.fresh, [cause.thread_ids for cause in known.causes]) == (2, [["cy"]])
    assert known.causes[0].nodes == ()


def test_a_context_function_that_fails_for_one_thread_hides_no_other(deploy):
    app = deploy(TENANTS)
    for name in ("ann", "gone"):
        app.start(name, context={"email": name})

    survey = app.saver.check_all(app.graph, context={"ann": {"email": "ann"}}.__getitem__)

    (group,) = survey.undecided
    assert (survey.fresh, survey.passed, group.thread_ids) == (1, False, ["gone"])
    assert "raised KeyError" in group.reason


def test_an_async_context_function_is_refused(deploy):
    async def context_of(thread_id):
        return {"email": "moved"}

    app = deploy(TENANTS).start("ann", context={"email": "ann"})
    with pytest.raises(UsageError, match="is async"):
        app.saver.check_all(app.graph, context=context_of)


@pytest.mark.filterwarnings("ignore:.*has no fingerprints")
def test_threads_that_the_stock_tables_still_hold_are_checked(deploy, database):
    old = deploy(TENANTS)
    kind = PostgresSaver if is_postgres(database) else SqliteSaver
    with kind.from_conn_string(database) as stock:
        stock.setup()
        for name in ("taken over", "waiting"):
            old.compile(stock).invoke({}, config_of(name), context={"email": name})
    old.answer("taken over", context={"email": "taken over"})
    assert old.saver.check_all(old.graph).fresh == 1

    renamed = deploy(TENANTS, "review", "approve")
    (cause,) = renamed.saver.check_all(renamed.graph).causes
    assert cause.thread_ids == ["waiting"] and "review" in cause.report.changes

    migration = Migration("approve", renames={"review": "approve"})
    migrated = deploy(TENANTS, "review", "approve", migrations=[migration])
    survey = migrated.saver.check_all(migrated.graph)
    assert (survey.passed, survey.unfingerprinted) == (True, 1)
    assert migrated.changed("waiting") == ()
    assert "__interrupt__" not in migrated.answer("waiting", context={"email": "waiting"})


def test_a_changed_default_counts_although_no_context_is_given(deploy):
    source = TENANTS.replace("runtime.context.email + ", "")
    deploy(source).start("t", context={"email": "ann"})
    unedited, warm = deploy(source), deploy(source, "Be brief", "Be warm")
    assert unedited.saver.check_all(unedited.graph).passed

    (cause,) = warm.saver.check_all(warm.graph).causes
    assert "Be brief. -> Be warm." in str(cause.report)
    with pytest.raises(StaleCheckpointError):
        warm.answer("t", context={"email": "ann"})

    warm.saver.accept_change(warm.graph, cause.nodes, reason="warmer")
    assert warm.saver.check_all(warm.graph).passed
    warm.answer("t", context={"email": "ann"})


def test_a_thread_that_had_no_context_does_not_stand_for_one_that_had_the_defaults(deploy):
    source = TENANTS.replace("runtime.context.email + runtime.context.prompt", "prompt_of(runtime)")
    source += """
    def prompt_of(runtime):
        return runtime.context.prompt if runtime.context is not None else ""
    """
    deploy(source).start("none").start("defaults", context={"email": "ann"})
    warm = deploy(source, "Be brief", "Be warm")

    survey = warm.saver.check_all(warm.graph)

    assert (survey.fresh, [cause.thread_ids for cause in survey.causes]) == (1, [["defaults"]])


def test_a_context_object_leaves_no_field_out_although_it_has_the_default(deploy):
    app = deploy(TENANTS).start("t", context={"email": "ann", "prompt": "Be formal."})
    report = app.saver.check(app.graph, config_of("t"), context=app.module.Context("ann"))
    assert (report.missing_context, report.other_context) == ((), ("context.prompt",))


def test_a_callers_context_is_kept_as_a_digest_that_goes_with_its_run(deploy, database):
    app = deploy(TENANTS)
    app.start("other", context={"email": "cy@example.com"})
    before = captures_in(database)
    run = {"metadata": {"run_id": "1b4e28ba-2fa1-11d2-883f-0016d3cca427"}, **config_of("t")}
    app.graph.invoke({}, run, context={"email": "ann@example.com"})
    (of_ann,) = captures_in(database) - before

    bob = {"email": "bob@example.com"}
    report = app.saver.check(app.graph, config_of("t"), context=bob)
    event = app.saver.accept(app.graph, config_of("t"), reason="handed over", context=bob)
    stored = load(app.saver, of_ann)
    assert report.changes.nodes == ("write",) and b"context.email" in stored
    assert "@example.com" not in f"{report.to_dict()} {event.details} {stored}"

    app.start("t", context=bob)
    app.saver.delete_for_runs([run["metadata"]["run_id"]])
    assert of_ann not in captures_in(database)


def captures_in(database):
    with connect(database) as connection:
        return {bytes(row[0]) for row in connection.execute("SELECT digest FROM vs_prints")}


def load(saver, digest):
    return saver._store.read(lambda tx: captures.load(tx, saver._store.codec, digest))
