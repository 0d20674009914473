"""The text that a diff shows means what the code means."""

import argparse
import ast
import asyncio.tasks
import dataclasses
import inspect
import tarfile

import pytest

from langgraph_validated_saver.capture.code.printing import text_of_code

BRACKETS = """
(a + b) * c - (d - e); (a | b) + c; a ** -b; (-a) ** b; -(a + b); (a << b) + c; (a & b) | c
(a or b) and not (c and d); (not a) == b; (a < b) < c; (a if b else c) if d else e
(lambda: a)(); (lambda: a) if b else c; (1).real; (await a).b; [*(a or b)]; {**(a or b)}
[x for x in (a if b else c) if (d if e else f)]; a[1:2, b]; (a,); (); f((a, b)); f((x := 1))
f"{a!r:>{b}} {{c}} { {1: 2} } {(a if b else c)}"
"""


def without_prose(tree):
    """`ast.unparse` indents a docstring as a block, and fingerprints drop them anyway."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node.body[0] = ast.Pass() if ast.get_docstring(node) else node.body[0]
    return tree


@pytest.mark.parametrize("module", [None, argparse, asyncio.tasks, dataclasses, tarfile])
def test_printed_code_parses_to_the_same_tree(module):
    tree = without_prose(ast.parse(inspect.getsource(module) if module else BRACKETS))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for function in functions:
        function.returns = None

    for node in functions or tree.body:
        assert ast.dump(ast.parse(text_of_code(node)).body[0]) == ast.dump(node)
