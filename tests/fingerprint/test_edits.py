"""Every edit in edits/*.toml gets the verdict that it is labelled with."""

import json
import os

import pytest

from tests.fingerprint.edits.play import GOLDEN, digests_in, load_cases, play

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="Each program runs in a fork.")

CASES = load_cases()


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = tmp_path_factory.mktemp("edits")
    return play(root), digests_in(root)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("program", sorted({case.program for case in CASES}))
def test_meaningful_edits_are_refused_and_harmless_ones_resume(program, played):
    problems = {case.id: played[0][case.id] for case in CASES if case.program == program}

    assert not "\n".join(f"{name}: {problem}" for name, problem in problems.items() if problem)


@pytest.mark.timeout(1200)
def test_fingerprints_are_those_of_the_release_on_every_python(played):
    """If this fails, an upgrade would make users' threads stale. Undo it, or raise ALGORITHM."""
    assert played[1] == json.loads(GOLDEN.read_text())
