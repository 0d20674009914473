"""Imports point down the table in docs/architecture.md."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import langgraph_validated_saver

PACKAGE = Path(langgraph_validated_saver.__file__).parent
LAYERS = [
    {"__init__", "__main__", "cli", "web", "views", "testing"},
    {"saver", "arguments"},
    {"threads"},
    {"proof"},
    {"repair"},
    {"runs"},
    {"validation"},
    {"compare"},
    {"capture"},
    {"storage"},
    {"_langgraph"},
    {"errors", "telemetry"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports():
    """(importing part, imported part, file) for each import within the package."""
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                for name in node.names:
                    yield parts[1], f"{module}.{name.name}".split(".")[1], "/".join(parts)


def test_imports_point_down():
    found = list(imports())
    assert len(found) > 100
    assert [one for one in found if DEPTH[one[0]] > DEPTH.get(one[1], 0)] == []
    assert [one for one in found if one[0] in ("capture", "compare") and one[1] == "storage"] == []


def private_uses(file):
    """Each use of another object's private attribute."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        is_private = isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        if is_private and ast.unparse(node.value) not in ("self", "cls"):
            yield node.attr


def test_the_command_the_page_and_the_plugin_use_only_the_savers_public_side():
    fronts = ("cli", "web", "views", "testing")
    files = [file for front in fronts for file in (PACKAGE / front).rglob("*.py")]
    # A named tuple's method, and a switch of LangGraph's SqliteSaver.
    assert {name for file in files for name in private_uses(file)} <= {"_replace", "_has_task_path"}
    assert [one for one in imports() if one[0] in fronts and one[1] == "runs"] == []
