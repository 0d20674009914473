"""Rules for how arguments are passed, to the user's own functions and to LangChain."""

from __future__ import annotations

import ast
from typing import Any

from ...capture.code.scanner import MODEL_MAKER
from ...capture.code.syntax import text_of
from ...capture.secrets import words
from ..code.effects import can_be_reordered, must_stay
from ..code.function import Function
from ..code.rewriting import rule
from .settings import leave_out

# The first parameter of LangChain's and LangGraph's common callables.
_FIRST_PARAMETERS = {
    **dict.fromkeys(words("AIMessage HumanMessage SystemMessage ToolMessage"), "content"),
    **dict.fromkeys(words("ainvoke astream invoke stream"), "input"),
    **dict.fromkeys(words("create_agent create_react_agent init_chat_model"), "model"),
    **dict.fromkeys(words("ToolNode bind_tools"), "tools"),
    **dict.fromkeys(words("ChatPromptTemplate from_messages"), "messages"),
    "Document": "page_content",
    "from_template": "template",
    "interrupt": "value",
    "with_structured_output": "schema",
}
_TAKES_MESSAGES = words("ainvoke astream from_messages invoke stream")
_ROLES = {"user": "human", "assistant": "ai"}
_SAMPLING = words("frequency_penalty presence_penalty temperature top_p")
# The order of their keywords is the order of their result.
_KEEPS_ORDER = words("DataFrame OrderedDict SimpleNamespace assign dict partial update urlencode")


@rule(ast.Call)
def helper_arguments(node: ast.Call, function: Function) -> Any:
    """An argument of the user's function goes by its parameter's number, as in `#0=x`."""
    helper = function.helper(node)
    if helper is None or any(isinstance(argument, ast.Starred) for argument in node.args):
        return None
    signature = helper.tree.args
    positional = len(signature.posonlyargs + signature.args) - helper.item.bound
    named = helper.parameters[: positional + len(signature.kwonlyargs)]
    if len(node.args) > positional:
        return None
    if not node.args and not any(keyword.arg in named for keyword in node.keywords):
        return None
    for keyword in node.keywords:
        if keyword.arg in named:
            keyword.arg = f"#{named.index(keyword.arg)}"
    node.keywords[:0] = [ast.keyword(f"#{index}", one) for index, one in enumerate(node.args)]
    node.args = []
    return node


@rule(ast.Call)
def unread_arguments(node: ast.Call, function: Function) -> Any:
    """An argument does not count if the user's function only logs it, or hands it to a library."""
    helper = function.helper(node)
    if helper is None or helper.introspects:
        return None

    def is_idle(keyword: ast.keyword) -> bool:
        if keyword.arg is None or not keyword.arg.startswith("#"):
            return False
        parameter = helper.parameters[int(keyword.arg[1:])]
        if helper.variables.reads[parameter]:
            return False
        if parameter in helper.settings:
            return leave_out(keyword.value, function)
        return not must_stay(keyword.value, function)

    kept = [keyword for keyword in node.keywords if not is_idle(keyword)]
    if len(kept) == len(node.keywords):
        return None
    node.keywords = kept
    return node


@rule(ast.Call)
def spread_keywords(node: ast.Call, function: Function) -> Any:
    """`f(**{"a": x})` is `f(a=x)`."""
    keywords: list[ast.keyword] = []
    for keyword in node.keywords:
        table = keyword.value
        if keyword.arg is None and isinstance(table, ast.Dict):
            names = [text_of(key) or "" for key in table.keys]
            if all(map(str.isidentifier, names)) and len(set(names)) == len(names):
                keywords += map(ast.keyword, names, table.values)
                continue
        keywords.append(keyword)
    return None if keywords == node.keywords else ast.Call(node.func, node.args, keywords)


@rule(ast.Call)
def keyword_order(node: ast.Call, function: Function) -> Any:
    """Keywords may be in any order, unless that of their effects or of a result changes."""
    ordered = sorted(node.keywords, key=lambda keyword: keyword.arg or "~")
    if ordered == node.keywords or function.called(node) in _KEEPS_ORDER:
        return None
    helper = function.helper(node)
    if helper is not None and helper.tree.args.kwarg:
        return None
    if not can_be_reordered((keyword.value for keyword in ordered), function):
        return None
    node.keywords = ordered
    return node


@rule(ast.Call)
def first_argument(node: ast.Call, function: Function) -> Any:
    """`HumanMessage(content=x)` is `HumanMessage(x)`, and likewise for other well-known calls."""
    parameter = _FIRST_PARAMETERS.get(function.called(node))
    named = [keyword for keyword in node.keywords if parameter and keyword.arg == parameter]
    if node.args or not named:
        return None
    values = [keyword.value for keyword in node.keywords]
    if named[0] is not node.keywords[0] and not can_be_reordered(values, function):
        return None
    node.args = [named[0].value]
    node.keywords.remove(named[0])
    return node


@rule(ast.Call)
def model_settings(node: ast.Call, function: Function) -> Any:
    """To a model, `model_name=` is `model=`, and `temperature=0` is `temperature=0.0`."""
    if not MODEL_MAKER.fullmatch(function.called(node)):
        return None
    for keyword in node.keywords:
        match keyword:
            case ast.keyword("model_name"):
                keyword.arg = "model"
                return node
            case ast.keyword(name, ast.Constant(int(number))) if name in _SAMPLING:
                keyword.value = ast.Constant(float(number))
                return node
    return None


@rule(ast.Call)
def message_roles(node: ast.Call, function: Function) -> Any:
    """In a list of messages, the role "user" is "human" and "assistant" is "ai"."""
    if function.called(node) not in _TAKES_MESSAGES or not node.args:
        return None
    has_changed = False
    for message in node.args[0].elts if isinstance(node.args[0], ast.List) else ():
        match message:
            case ast.Tuple([ast.Constant(str(role)), _]) if role in _ROLES:
                message.elts[0] = ast.Constant(_ROLES[role])
                has_changed = True
    return node if has_changed else None


@rule(ast.Call)
def prompt_constructor(node: ast.Call, function: Function) -> Any:
    """`ChatPromptTemplate(messages)` is `ChatPromptTemplate.from_messages(messages)`."""
    if function.called(node) != "ChatPromptTemplate" or len(node.args) != 1 or node.keywords:
        return None
    return ast.Call(ast.Attribute(node.func, "from_messages", ast.Load()), node.args, [])


@rule(ast.Await)
def awaited_runnables(node: ast.Await, function: Function) -> Any:
    """`await r.ainvoke(x)` gives what `r.invoke(x)` gives, if neither method is the user's."""
    match node.value:
        case ast.Call(ast.Attribute(runnable, "ainvoke"), arguments, keywords) as call:
            if function.called(call) and not function.program.defines("invoke"):
                return ast.Call(ast.Attribute(runnable, "invoke", ast.Load()), arguments, keywords)
    return None
