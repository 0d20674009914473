"""Each refusal, proof, repair, acceptance and lost lease gives a log record, a count and a span."""

import logging
import subprocess
import sys
from contextlib import suppress

import pytest
from langgraph.types import Command, interrupt
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from langgraph_validated_saver import (
    Migration,
    ValidatedSaver,
    ValidatedSaverError,
    declare,
    telemetry,
)
from tests.runs.graphs import T, chain, sql
from tests.support.project import project  # noqa: F401

# It stands in the state, the prompt, the question, the answer and the reason.
PRIVATE = "confidential"


@pytest.fixture
def saver(sqlite_path):
    with ValidatedSaver(sqlite_path) as saver:
        yield saver


@pytest.fixture
def reported(caplog, monkeypatch):
    """Gives the (event, outcome) of each log record, having checked the counts and spans too."""
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracers = TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    # OpenTelemetry lets a process set its providers only once.
    monkeypatch.setattr("opentelemetry.trace.get_tracer", tracers.get_tracer)
    monkeypatch.setattr("opentelemetry.metrics.get_meter", MeterProvider([reader]).get_meter)
    telemetry._opentelemetry.cache_clear()
    caplog.set_level(logging.DEBUG, "langgraph_validated_saver")

    def reported():
        ours = [one for one in caplog.records if one.name.startswith("langgraph_validated_saver")]
        logged = [(one.event, one.outcome) for one in ours if hasattr(one, "event")]
        spans = exporter.get_finished_spans()
        spanned = [(one.name, one.attributes["validated_saver.outcome"]) for one in spans]
        assert spanned == [(f"validated_saver.{event}", outcome) for event, outcome in logged]
        assert sorted(counts_in(reader)) == sorted(logged)
        everything = [*map(vars, ours), *(one.to_json() for one in spans)]
        assert PRIVATE not in str(everything)
        return logged

    yield reported
    telemetry._opentelemetry.cache_clear()


def counts_in(reader):
    data = reader.get_metrics_data()
    if data is None:
        return []
    (metric,) = data.resource_metrics[0].scope_metrics[0].metrics
    assert metric.name == "validated_saver.events"
    return [
        (point.attributes["event"], point.attributes["outcome"])
        for point in metric.data.data_points
        for _ in range(point.value)
    ]


def release(saver, number, side_effects=False):
    prompt = f"{PRIVATE} {number}"

    @declare(side_effects=side_effects)
    def draft(state):
        return {"value": prompt}

    def review(state):
        return {"log": [interrupt(state["value"])]}

    return chain(saver, draft=draft, review=review)


def test_a_run_that_goes_well_reports_nothing(saver, reported):
    graph = release(saver, 1)
    graph.invoke({}, T)
    graph.invoke(Command(resume=PRIVATE), T)

    assert reported() == []


def test_a_stale_resume_with_its_fields(saver, reported, caplog):
    release(saver, 1).invoke({}, T)
    with pytest.raises(ValidatedSaverError):
        release(saver, 2).invoke(Command(resume=PRIVATE), T)

    assert reported() == [("refusal", "stale")]
    (record,) = caplog.records
    assert (record.levelname, record.thread_id, record.nodes) == ("WARNING", "t", ["draft"])


async def test_a_stale_subgraph_that_only_the_run_can_see(saver, reported):
    numbers = [1]

    @declare(auto=False, version="1")
    async def outer(state):
        return await release(None, numbers[-1]).ainvoke(state)

    graph = chain(saver, outer=outer)
    await graph.ainvoke({}, T)
    numbers.append(2)
    with pytest.raises(ValidatedSaverError):
        await graph.ainvoke(Command(resume=PRIVATE), T)

    assert reported() == [("refusal", "stale")]


def test_answers_that_are_not_applied(saver, reported):
    prices = [10]

    @declare(auto=False, version="1")
    def review(state):
        interrupt(f"{PRIVATE} {prices[-1]}")

    graph = chain(saver, review=review)
    with pytest.raises(ValidatedSaverError):
        graph.invoke(Command(resume=PRIVATE), T)
    graph.invoke({}, T)
    with pytest.raises(ValidatedSaverError):
        graph.invoke(Command(resume={"0" * 32: PRIVATE}), T)
    prices.append(9000)
    with pytest.raises(ValidatedSaverError):
        graph.invoke(Command(resume=PRIVATE), T)

    assert [outcome for _, outcome in reported()] == ["no_thread", "stale_answer", "stale_answer"]


def test_an_edit_that_finds_the_thread_busy(saver, reported):
    graph = chain(saver, first=lambda state: {}, second=lambda state: {})

    def intrude(state):
        with pytest.raises(ValidatedSaverError):
            graph.update_state(T, {"value": PRIVATE}, as_node="first")

    chain(saver, intrude=intrude).invoke({}, T, durability="sync")

    assert reported() == [("refusal", "busy")]


def test_a_lost_lease(saver, sqlite_path, reported):
    def stall(state):
        sql(sqlite_path, "UPDATE vs_thread_rows SET token = token + 1")
        return {"value": PRIVATE}

    with pytest.raises(ValidatedSaverError):
        chain(saver, stall=stall).invoke({}, T, durability="sync")

    assert reported() == [("lease_lost", "lost")]


@pytest.mark.parametrize(("side_effects", "outcome"), [(False, "done"), (True, "failed")])
def test_a_repair(saver, reported, side_effects, outcome):
    release(saver, 1, side_effects).invoke({}, T)
    with suppress(ValidatedSaverError):
        saver.rerun(release(saver, 2, side_effects), T)

    assert reported() == [("repair", outcome)]


def test_a_repair_that_a_resume_sets_off(sqlite_path, reported):
    with ValidatedSaver(sqlite_path, on_stale="rerun") as saver:
        release(saver, 1).invoke({}, T)
        with pytest.raises(ValidatedSaverError):
            release(saver, 2).invoke(Command(resume=PRIVATE), T)

    assert reported() == [("repair", "done"), ("refusal", "stale_answer")]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Proofs need Linux.")
def test_a_proof(project, reported):  # noqa: F811
    project.edit("Be brief", PRIVATE)
    project.pause("t")
    project.edit(PRIVATE, f"{PRIVATE} too")

    project.run("prove", "shop:graph", status=1)

    assert reported() == [("proof", "differs")]


def test_each_kind_of_acceptance(saver, sqlite_path, reported):
    release(saver, 1).invoke({}, T)
    saver.revoke_change(saver.accept_change(release(saver, 2), ["draft"], reason=PRIVATE))
    saver.accept(release(saver, 2), T, reason=PRIVATE)
    with ValidatedSaver(sqlite_path, migrations=[Migration("copy", migrate=dict)]) as later:
        release(later, 2).invoke(Command(resume=PRIVATE), T)

    outcomes = ["done", "revoked", "done", "migrated"]
    assert reported() == [("acceptance", outcome) for outcome in outcomes]


def test_without_opentelemetry_it_only_logs():
    code = """
import logging, sys
sys.modules["opentelemetry"] = None
from langgraph_validated_saver import telemetry
logging.basicConfig()
telemetry.emit("refusal", "busy", thread_id="two\\nlines")
"""
    logged = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr

    assert logged.endswith("refusal thread_id='two\\nlines' outcome='busy'\n")
