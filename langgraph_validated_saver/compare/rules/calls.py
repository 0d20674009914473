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
from ..code.settings import leave_out
from ..code.trees import arguments_of, with_keywords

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


def parameter_for(keyword: ast.keyword, helper: Function) -> str:
    """The parameter that an argument goes to, if `helper_arguments` has numbered it."""
    _, is_numbered, number = str(keyword.arg).partition("#")
    return helper.parameters[int(number)] if is_numbered else ""


@rule(ast.Call)
def helper_arguments(node: ast.Call, function: Function) -> Any:
    """An argument of the user's function goes by its parameter's number, as in `#0=x`."""
    helper = function.receiver(node)
    if helper is None or ast.Starred in map(type, node.args):
        return None
    signature = helper.tree.args
    positional = len(signature.posonlyargs + signature.args) - helper.item.bound
    if len(node.args) > positional:
        return None
    named = helper.parameters[: positional + len(signature.kwonlyargs)]
    keywords = [ast.keyword(f"#{index}", value) for index, value in enumerate(node.args)]
    for keyword in node.keywords:
        if keyword.arg in named:
            keywords.append(ast.keyword(f"#{named.index(keyword.arg)}", keyword.value))
        else:
            keywords.append(keyword)
    if keywords == node.keywords:
        return None
    return ast.Call(node.func, [], keywords)


@rule(ast.Call)
def unread_arguments(node: ast.Call, function: Function) -> Any:
    """An argument does not count if the user's function only logs it, or hands it to a library."""
    helper = function.receiver(node)
    if helper is None:
        return None

    def is_idle(keyword: ast.keyword) -> bool:
        parameter = parameter_for(keyword, helper)
        if not helper.is_unread(ast.Name(parameter)):
            return False
        if parameter in helper.settings:
            return leave_out(keyword.value, function)
        return not must_stay(keyword.value, function)

    return with_keywords(node, [keyword for keyword in node.keywords if not is_idle(keyword)])


@rule(ast.Call)
def spread_keywords(node: ast.Call, function: Function) -> Any:
    """`f(**{"a": x})` is `f(a=x)`, if each key is a name of its own."""
    keywords: list[ast.keyword] = []
    for keyword in node.keywords:
        match keyword:
            case ast.keyword(None, ast.Dict(keys, values)):
                names = list(filter(str.isidentifier, filter(None, map(text_of, keys))))
                if len(set(names)) == len(keys):
                    keywords += map(ast.keyword, names, values)
                    continue
        keywords.append(keyword)
    return with_keywords(node, keywords)


@rule(ast.Call)
def keyword_order(node: ast.Call, function: Function) -> Any:
    """Keywords may be in any order, unless that of their effects or of a result changes."""
    ordered = sorted(node.keywords, key=lambda keyword: keyword.arg or "~")
    if ordered == node.keywords or function.called(node) in _KEEPS_ORDER:
        return None
    helper = function.receiver(node)
    if helper is not None and helper.tree.args.kwarg:
        return None
    if not can_be_reordered((keyword.value for keyword in ordered), function):
        return None
    return with_keywords(node, ordered)


@rule(ast.Call)
def first_argument(node: ast.Call, function: Function) -> Any:
    """`HumanMessage(content=x)` is `HumanMessage(x)`, and likewise for other well-known calls."""
    parameter = _FIRST_PARAMETERS.get(function.called(node), "")
    names = [keyword.arg for keyword in node.keywords]
    if node.args or parameter not in names:
        return None
    index, values = names.index(parameter), arguments_of(node)
    if not can_be_reordered(values[: index + 1], function):
        return None
    return ast.Call(node.func, [values[index]], node.keywords[:index] + node.keywords[index + 1 :])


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
    match node.args:
        case [ast.List(messages), *_] if function.called(node) in _TAKES_MESSAGES:
            pairs = [one for one in messages if isinstance(one, ast.Tuple) and len(one.elts) == 2]
            aliased = [pair for pair in pairs if text_of(pair.elts[0]) in _ROLES]
            for pair in aliased:
                pair.elts[0] = ast.Constant(_ROLES[str(text_of(pair.elts[0]))])
            if aliased:
                return node
    return None


@rule(ast.Call)
def prompt_constructor(node: ast.Call, function: Function) -> Any:
    """`ChatPromptTemplate(messages)` is `ChatPromptTemplate.from_messages(messages)`."""
    match node:
        case ast.Call(callee, [messages], []) if function.called(node) == "ChatPromptTemplate":
            return ast.Call(ast.Attribute(callee, "from_messages", ast.Load()), [messages], [])
    return None


@rule(ast.Await)
def awaited_runnables(node: ast.Await, function: Function) -> Any:
    """`await r.ainvoke(x)` gives what `r.invoke(x)` gives, if neither method is the user's."""
    if any(map(function.codebase.defines, ("invoke", "ainvoke"))):
        return None
    match node.value:
        case ast.Call(ast.Attribute(runnable, "ainvoke"), arguments, keywords):
            return ast.Call(ast.Attribute(runnable, "invoke", ast.Load()), arguments, keywords)
    return None
