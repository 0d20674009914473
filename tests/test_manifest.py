"""The manifest of LangGraph's private names: complete, true, and loud when a name is gone."""

import ast
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

import langgraph_validated_saver
from langgraph_validated_saver import UnsupportedVersionError
from langgraph_validated_saver._langgraph import manifest

PACKAGE = Path(langgraph_validated_saver.__file__).parent
FACADE = PACKAGE / "_langgraph"
USES = manifest.uses()


def source_of(module):
    return Path(find_spec(module).origin).read_text("utf-8")


def renamed(code, old):
    """The code as it would be compiled with every `old` in the source spelt another way."""

    def spelt(value):
        if isinstance(value, str):
            return value.replace(old, old[0] + "X" + old[1:])
        if isinstance(value, tuple | frozenset):
            return type(value)(map(spelt, value))
        if not isinstance(value, type(code)):
            return value
        parts = "name", "qualname", "names", "varnames", "cellvars", "freevars", "consts"
        return value.replace(**{f"co_{p}": spelt(getattr(value, f"co_{p}")) for p in parts})

    return spelt(code)


@pytest.mark.parametrize(
    "use", [use for use in USES if use.applies()], ids=lambda use: use.scope or use.module
)
def test_each_rename_is_an_error_that_names_the_version(use):
    code = manifest.installed_code(use.module)
    manifest.check(entries=[use])
    for name in filter(None, [use.scope.rpartition(".")[2], *use.names, *use.texts]):
        with pytest.raises(UnsupportedVersionError) as refusal:
            manifest.check(lambda _, name=name: renamed(code, name), [use])
        assert name in str(refusal.value)
        assert f"{use.package} {version(use.package)}" in str(refusal.value)


def test_a_module_that_is_gone_is_an_error():
    for module in ("langgraph.pregel._moved", "langgraph.moved._loop"):
        with pytest.raises(UnsupportedVersionError, match=module):
            manifest.check(entries=[manifest.Use(module, names=["tick"])])


def test_a_name_is_needed_only_in_the_releases_that_have_it():
    gone = manifest.Use("langgraph.types", names=["_never_there"])
    manifest.check(entries=[replace(gone, since="99"), replace(gone, before="1.2.9")])
    with pytest.raises(UnsupportedVersionError):
        manifest.check(entries=[replace(gone, since=version("langgraph"), before="99")])


def test_a_langgraph_with_a_renamed_method_is_refused_at_first_use(tmp_path):
    folder = Path(find_spec("langgraph.pregel").origin).parent
    copy = shutil.copytree(folder, tmp_path / "langgraph" / "pregel")
    for path in copy.glob("*.py"):
        path.write_text(re.sub(r"\bafter_tick\b", "end_step", path.read_text("utf-8")), "utf-8")

    command = [sys.executable, "-c", "from langgraph_validated_saver import ValidatedSaver"]
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{PACKAGE.parent}"}
    said = subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    assert f"UnsupportedVersionError: langgraph {version('langgraph')} is not supported" in said
    assert "PregelLoop.after_tick" in said


@cache
def nodes_in(file):
    return list(ast.walk(ast.parse(file.read_text("utf-8"))))


def is_private(dotted):
    return any(part.startswith("_") and not part.endswith("__") for part in dotted.split("."))


def private_imports(file):
    """The private globals of LangGraph's modules that a file uses, each by its full name."""
    if "langgraph" not in file.read_text("utf-8"):
        return set()
    modules = {}
    for node in nodes_in(file):
        if isinstance(node, ast.Import):
            modules |= {name.asname or name.name: name.name for name in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules |= {n.asname or n.name: f"{node.module}.{n.name}" for n in node.names}
    modules = {alias: name for alias, name in modules.items() if name.startswith("langgraph.")}
    used = set(modules.values())
    for node in nodes_in(file):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            used.add(f"{modules[ast.unparse(node.value)]}.{node.attr}")
    return set(filter(is_private, used))


def listed():
    found = set()
    for use in USES:
        place = f"{use.module}.{use.scope}".removesuffix(".")
        found |= {use.module, place, *(f"{place}.{name}" for name in use.names)}
    return found


def test_private_imports_stay_inside_the_facade():
    outside = [file for file in PACKAGE.rglob("*.py") if FACADE not in file.parents]
    assert {file.name: names for file in outside if (names := private_imports(file))} == {}


def test_every_private_import_is_listed():
    used = set().union(*map(private_imports, FACADE.glob("*.py")))
    assert len(used) > 30
    assert {name for name in used - listed() if not name.endswith("__")} == set()


def test_every_attribute_of_a_loop_and_every_override_is_listed():
    used = set()
    for file in PACKAGE.rglob("*.py"):
        if "loop" not in file.read_text("utf-8"):
            continue
        for node in nodes_in(file):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("loop", "self.loop"):
                used.add(node.attr)
            elif isinstance(node, ast.ClassDef) and node.name == "Hooked":
                used |= {n.name for n in node.body if hasattr(n, "name")}
                used |= set(re.findall(r"\bself\.(\w+)", ast.unparse(node)))
    theirs = set(re.findall(r"(?:self\.|def )(\w+)", source_of("langgraph.pregel._loop")))
    known = {name for use in USES if use.scope.endswith("PregelLoop") for name in use.names}
    assert len(used & theirs) > 30
    assert used & theirs - known == set()


def test_every_variable_read_from_a_frame_is_listed():
    text = "".join(file.read_text("utf-8") for file in FACADE.glob("*.py"))
    used = set(re.findall(r'(?:f_locals|variables|found)(?:\[|\.get\()"(\w+)"', text))
    assert len(used) > 5
    assert used - {name for use in USES if use.scope for name in use.names} == set()
