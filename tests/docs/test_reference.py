"""The reference has every public name, with the arguments that it really takes."""

import ast
import dataclasses
import inspect
import re

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver

import langgraph_validated_saver as package
from langgraph_validated_saver import ValidatedSaver, testing
from tests.docs.pages import ROOT

REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
CLASSES = [name for name in package.__all__ if inspect.isclass(getattr(package, name))]
FUNCTIONS = [name for name in package.__all__ if inspect.isfunction(getattr(package, name))]
METHODS = [
    name
    for name in dir(ValidatedSaver)
    if not name.startswith("_")
    and callable(getattr(ValidatedSaver, name))
    and (name in vars(ValidatedSaver) or name not in dir(BaseCheckpointSaver))
]
SYNC_METHODS = [name for name in METHODS if not (name.startswith("a") and name[1:] in METHODS)]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name != "self"]


def documented(name):
    """The parameters as the reference writes them. A default of "…" is Ellipsis."""
    written = re.search(rf"^(?:\| )?`{name}\((.*?)\)`", REFERENCE, re.MULTILINE)
    assert written, f"docs/reference.md has no entry for {name}(…)."
    function = ast.parse(f"lambda {written[1].replace('…', '...')}: None", mode="eval")
    return parameters(eval(compile(function, "reference.md", "eval")))


@pytest.mark.parametrize("name", ["ValidatedSaver", *FUNCTIONS, *SYNC_METHODS])
def test_signatures(name):
    real = parameters(getattr(ValidatedSaver if name in SYNC_METHODS else package, name))
    written = documented(name)
    elided = {name for name, _, default in written if default is ...}

    assert written == [(name, kind, ... if name in elided else one) for name, kind, one in real]


def test_each_method_that_does_io_has_a_twin():
    lacking = [name for name in SYNC_METHODS if f"a{name}" not in METHODS]

    assert lacking == ["fingerprint", "from_conn_string", "with_database"]


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "ValidatedSaver"])
def test_classes_have_their_members_listed(name):
    kind = getattr(package, name)
    members = {member for member in vars(kind) if not member.startswith("_")}
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    elif issubclass(kind, Exception) and "__init__" in vars(kind):
        members |= {name for name, _, _ in parameters(kind)} - {"message"}
    row = re.search(rf"^\| `{name}` \|(.*)", REFERENCE, re.MULTILINE)

    assert row, f"docs/reference.md has no row for {name}."
    assert members - set(re.findall(r"`(\w+)", row[1])) == set()


def test_it_has_a_row_for_each_public_name_and_for_no_other():
    rows = set(re.findall(r"^(?:\| )?`(\w+)[`(]", REFERENCE, re.MULTILINE))
    arguments = {name for name, _, _ in parameters(ValidatedSaver)}

    assert rows - arguments - {"str"} == {*package.__all__, *SYNC_METHODS}


def test_the_plugins_names_are_on_its_page():
    page = (ROOT / "docs/testing.md").read_text("utf-8")

    assert set(testing.__all__) - set(re.findall(r"`(?:await )?(\w+)", page)) == set()
