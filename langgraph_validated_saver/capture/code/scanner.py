"""List what a function uses and changes outside itself, and the words that it mentions.

The scanner judges nothing: it lists a use in a log line like any other, and only marks it. Capture
runs it on source as it is, and compare runs it again on what its rules have left.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from ..secrets import words
from .references import (
    ANY_ATTRIBUTE,
    FORMATS,
    MORE,
    MUTATING_FUNCTIONS,
    MUTATORS,
    RUNS_TOOL_NODE,
    RUNS_TOOLS,
    Chain,
    Given,
    Occurrence,
    Position,
    Role,
    Step,
    Write,
    ambient_chain,
)
from .scopes import Scope, is_chain, split
from .syntax import (
    COMPREHENSIONS,
    assigned,
    defaults_of,
    dotted,
    imports_of,
    introspects,
    last_name,
    parameters_of,
    text_of,
)

MODEL_MAKER = re.compile(r"(Azure)?Chat[A-Z]\w*|\w+Embeddings|init_chat_model|init_embeddings")
SETTINGS_CLASS = re.compile(r"(Settings|Config|Configuration|Context|Options)$")
RUNS = words("invoke ainvoke stream astream batch abatch astream_events")
LOG_METHODS = words(
    """debug info warning warn error exception critical fatal log success trace msg adebug ainfo
    awarning aerror aexception acritical setLevel basicConfig"""
)

_OFFERS = words(
    """bind_tools bind_functions with_structured_output convert_to_openai_tool
    convert_to_openai_function render_text_description PydanticOutputParser PydanticToolsParser
    JsonOutputParser"""
)
_OFFERS_AND_RUNS = words(
    "create_agent create_react_agent create_deep_agent tool from_function create_tool_calling_agent"
)
_FORMATTERS = words("ascii dumps format format_map pformat render repr str substitute")
# What each well-known function does with its arguments.
_ARGUMENT_ROLES = (
    dict.fromkeys(_OFFERS, Role.OFFER)
    | dict.fromkeys(_OFFERS_AND_RUNS, Role.OFFER | Role.READ)
    | dict.fromkeys(
        words("isinstance issubclass get_runtime StateGraph fields ToolNode"), Role.CALL
    )
    | dict.fromkeys(words("enumerate iter join list tuple zip"), Role.READ | Role.ITERATE)
    | dict.fromkeys(words("asdict astuple dict format_map vars"), Role.READ | Role.SPREAD)
    | dict.fromkeys(words("dumps format repr str"), Role.READ | Role.SPREAD | Role.ITERATE)
)
_RUNS_A_TOOL = words("invoke ainvoke batch abatch stream astream run arun _run func coroutine")
_EXECUTES_TOOLS = re.compile(r"(?i)create_\w*agent|\w*ToolNode|\w*Executor|create_supervisor")
_MAKES_A_MODEL = ("bind_tools", "with_structured_output")
# The role of these passes on to the values in them: `[a, b]` is offered if `a` and `b` are.
_TRANSPARENT = (ast.List, ast.Tuple, ast.Starred, ast.BinOp)
# In a log line, these do nothing with their arguments but show them.
_ONLY_SHOW = words("dict dumps items keys len list model_dump pformat repr sorted str type values")
_ANY_USE = Occurrence(Chain("local", ""))
_LONGEST_WORD = 200


@dataclass(frozen=True)
class Scan:
    """What a function does outside itself, as far as its code tells."""

    uses: tuple[Occurrence, ...]
    writes: tuple[Write, ...]
    # Attribute names and short strings: what the code may pick from an object that it is given.
    words: frozenset[str]
    # Those of the words that are strings.
    texts: frozenset[str]
    # Uses of the run's "context" and "configurable".
    ambient: tuple[Occurrence, ...]
    # The things from outside that it may return.
    returns: tuple[Chain, ...] = ()
    # Whether it can reach its variables without naming them, as with `locals()`.
    introspects: bool = False
    # The fixed starts of the names of modules that it imports by a computed name.
    computed_imports: tuple[str, ...] = ()
    # The fixed starts of the names of its module's globals that it looks up by a computed name.
    computed_globals: tuple[str, ...] = ()
    # The outer variable to which it hands its parameters, if it does nothing else with them.
    forwards_to: str = ""


def scan(function: Any, secrets: Set[ast.AST] = frozenset(), text: str = "") -> Scan:
    """Scan a function's tree.

    Args:
        secrets: The expressions in it that are used as credentials.
        text: Its source, if that is at hand. It spares a search of the tree.
    """
    scanner = _Scanner(function, secrets, not text or any(name in text for name in _OFFERS))
    scanner.visit_all(function.body)
    uses = tuple(dict.fromkeys(scanner.uses))
    given = [use for use in scanner.uses if use.chain.scope == "param" and not use.logged_by]
    only_forwards = len(given) == len(parameters_of(function))
    return Scan(
        uses=tuple(use for use in uses if use.chain.scope != "local"),
        writes=tuple(dict.fromkeys(scanner.writes)),
        words=frozenset(scanner.words | scanner.texts),
        texts=frozenset(scanner.texts),
        ambient=ambient_uses(uses),
        returns=tuple(scanner.returns),
        introspects=scanner.introspects,
        computed_imports=tuple(scanner.computed_imports),
        computed_globals=tuple(scanner.computed_globals),
        forwards_to=scanner.forwards_to if only_forwards else "",
    )


def ambient_uses(uses: tuple[Occurrence, ...]) -> tuple[Occurrence, ...]:
    """Those uses that go through the run's context or config, as chains that start there."""
    found = []
    for use in uses:
        chain = ambient_chain(use.chain)
        if chain is not None:
            role = Role.READ if use.role == Role.INDEX else use.role
            found.append(Occurrence(chain, role, logged_by=use.logged_by))
    return tuple(dict.fromkeys(found))


def is_tool_definition(node: Any) -> bool:
    """Whether it is decorated with `@tool`. A model reads its docstring and its annotations."""
    return any(dotted(decorator)[-1] == "tool" for decorator in getattr(node, "decorator_list", ()))


def passes_own_parameters(call: ast.Call, function: Any) -> bool:
    """Whether the call's arguments are just the function's parameters, in their order."""
    own = function.args
    expected = [parameter.arg for parameter in own.posonlyargs + own.args]
    if own.vararg:
        expected.append(f"*{own.vararg.arg}")
    if own.kwarg:
        expected.append(f"**{own.kwarg.arg}")
    given = [*call.args, *call.keywords]
    if own.defaults or own.kwonlyargs or len(given) != len(expected):
        return False
    is_plain = all(isinstance(one, ast.Name | ast.Starred | ast.keyword) for one in given)
    return is_plain and list(map(ast.unparse, given)) == expected


class _Scanner:
    """Visits a tree. The `use` that is passed down says what is done with the node's value."""

    def __init__(self, function: Any, secrets: Set[ast.AST], may_offer: bool) -> None:
        self.top = self.scope = Scope(function)
        self.secrets = secrets
        self.uses: list[Occurrence] = []
        self.writes: list[Write] = []
        self.returns: list[Chain] = []
        self.words: set[str] = set()
        self.texts: set[str] = set()
        self.computed_imports: list[str] = []
        self.computed_globals: list[str] = []
        self.introspects = False
        self.forwards_to = ""
        self.offered = _offered_variables(function) if may_offer else {}

    def visit_all(self, nodes: Any, use: Occurrence = _ANY_USE) -> None:
        for node in nodes:
            self.visit(node, use)

    def visit(self, node: ast.AST | None, use: Occurrence = _ANY_USE) -> None:
        """Visit any node. `use` says what is done with its value."""
        if isinstance(node, ast.Constant):
            if type(node.value) is str and len(node.value) < _LONGEST_WORD:
                self.texts.add(node.value)
        elif isinstance(node, ast.expr):
            self.expression(node, use)
        elif node is not None:
            self.statement(node)

    def statement(self, node: ast.AST) -> None:
        """Visit a statement, or a clause such as `except`."""
        match node:
            case ast.Expr(ast.Constant()):  # A docstring.
                pass
            case ast.Expr(ast.Call(function) as call) if _looks_like_logging(call):
                self.call(call, self.scope.chain_of(function))
            case ast.Assign() | ast.AnnAssign():
                self.assignment(node)
            case ast.AugAssign(target, _, value):
                self.augmented(target)
                self.visit_all([target, value])
            case ast.Return(ast.expr() as value):
                if self.scope is self.top:
                    self.returns += self.scope.may_be(value)
                self.visit(value)
                self.publish(value.values if isinstance(value, ast.Dict) else [])
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.function(node)
            case ast.ClassDef():
                self.visit_all(node.decorator_list + node.bases + node.keywords)
                self.inside(node, node.body)
            case ast.Import() | ast.ImportFrom():
                self.imports(node)
            case _:
                self.children(node)

    def expression(self, node: ast.expr, use: Occurrence) -> None:
        """Visit an expression, and hand on to its parts what is done with them."""
        looked_up = _global_looked_up(node)
        if looked_up is not None:
            self.computed_globals.append(_fixed_start(looked_up[0]))
            self.visit_all(looked_up)
            return
        if _gives_globals(node):
            self.computed_globals.append("")
        if is_chain(node):
            self.chain(node, use)
            return
        match node:
            case ast.Call(ast.Name(name)) if name in _ONLY_SHOW:
                self.call(node, use.logged_by)
            case ast.Call(ast.Attribute(_, name)) if name in _ONLY_SHOW:
                self.call(node, use.logged_by)
            case ast.Call():
                self.call(node)
            case ast.Subscript(holder, key, ast.Load()) if is_chain(holder):
                given = self.scope.given(key)
                self.chain(
                    holder, Occurrence(use.chain, Role.INDEX, key=given, logged_by=use.logged_by)
                )
                self.visit(key)
            case ast.Subscript(holder, key, ast.Store() | ast.Del()):
                self.changes(holder, "mutate")
                self.visit_all([holder, key])
            case ast.Compare(key, [ast.In() | ast.NotIn()], [holder]) if self.asks(key, holder):
                self.chain(ast.Subscript(holder, key, ast.Load()), _ANY_USE)
            case ast.FormattedValue(value, _, specification):
                self.words.add(FORMATS)
                role = Role.READ | Role.SPREAD | Role.ITERATE
                self.visit(value, Occurrence(use.chain, role, logged_by=use.logged_by))
                self.visit(specification)
            case ast.JoinedStr(pieces):
                self.visit_all(pieces, Occurrence(use.chain, logged_by=use.logged_by))
                if use.logged_by is None and _is_sentence(node):
                    self.publish([node])
            case ast.IfExp(test, first, second):
                self.visit(test)
                self.visit_all([first, second], _passed_on(use))
            case ast.Lambda():
                self.function(node)
            case _ if isinstance(node, COMPREHENSIONS):
                self.inside(node, ast.iter_child_nodes(node))
            case _ if isinstance(node, _TRANSPARENT):
                if isinstance(getattr(node, "op", None), ast.Mod):
                    self.words.add(FORMATS)
                self.visit_all(ast.iter_child_nodes(node), _passed_on(use))
            case _:
                self.children(node)

    def publish(self, values: list[ast.expr]) -> None:
        """Note the outside values that these expressions are, hold or spell out."""
        for value in values:
            match value:
                case ast.Dict(_, parts) | ast.List(parts) | ast.JoinedStr(parts):
                    self.publish(parts)
                case ast.FormattedValue(inner):
                    self.publish([inner])
                case ast.Name(name) if isinstance(self.scope.only_value(name), ast.Call):
                    self.publish(self.scope.values[name])
                case _ if is_chain(value):
                    self.publish_chain(value)
                case ast.Call(callee) if SETTINGS_CLASS.search(last_name(callee)):
                    self.publish_chain(callee)

    def publish_chain(self, node: ast.expr) -> None:
        chain = self.scope.chain_of(node)
        if chain.scope in ("outer", "import") or chain.is_parameter("self"):
            self.uses.append(Occurrence(chain, Role.PUBLISH))

    def children(self, node: ast.AST) -> None:
        """Visit the parts of a node that needs no rule of its own."""
        for field, value in ast.iter_fields(node):
            role = Role.READ
            if field == "iter":
                role = Role.READ | Role.ITERATE
            elif field in ("type", "exc", "cls"):
                role = Role.CALL
            for child in value if type(value) is list else [value]:
                if isinstance(child, ast.AST):
                    self.visit(child, Occurrence(_ANY_USE.chain, role))

    def inside(self, node: ast.AST, children: Any) -> None:
        """Visit nodes in the scope that `node` opens."""
        outer = self.scope
        self.scope = Scope(node, outer)
        self.visit_all(children)
        self.scope = outer

    def function(self, node: Any) -> None:
        """Visit an inner function or a lambda."""
        self.visit_all(getattr(node, "decorator_list", ()))
        self.visit_all(defaults_of(node).values())
        if is_tool_definition(node):
            self.visit_all(parameter.annotation for parameter in parameters_of(node))
        self.inside(node, [node.body] if isinstance(node, ast.Lambda) else node.body)

    def imports(self, node: ast.Import | ast.ImportFrom) -> None:
        """An import counts where its name is used, unless the name is bound more than once."""
        for name, module, path in imports_of(node):
            if not self.scope.is_import(name):
                steps = tuple(Step("attr", key) for key in path)
                self.uses.append(Occurrence(Chain("import", module, steps)))

    def assignment(self, node: ast.Assign | ast.AnnAssign) -> None:
        """Visit an assignment. A value that only gets an alias is not used by that."""
        if isinstance(node, ast.Assign):
            self.visit_all(node.targets)
        elif isinstance(self.scope.node, ast.ClassDef):  # A field of a schema.
            self.visit(node.annotation)
        elif node.value:
            self.visit(node.target)
        name = assigned(node)
        role = self.offered.get(name, Role.READ)
        if name in self.scope.bindings and self.scope.alias_of(name):
            role = Role.NONE  # The uses of the alias count instead.
        self.visit(node.value, Occurrence(_ANY_USE.chain, role))

    def augmented(self, target: ast.expr) -> None:
        """`total += 1` reads its target, and may change it in place."""
        if isinstance(target, ast.Name):
            self.changes(target, "mutate")
        if is_chain(target):
            self.uses.append(Occurrence(self.scope.chain_of(target)))

    def asks(self, key: ast.expr, holder: ast.expr) -> bool:
        """Whether it is `"key" in parameter`, which needs only that one entry."""
        if text_of(key) in (None, "configurable") or not isinstance(holder, ast.Name):
            return False
        return self.scope.chain_of(holder) == Chain("param", holder.id)

    def call(self, node: ast.Call, log_call: Chain | None = None) -> None:
        """`log_call` is the callee of the log line, if any, that shows this call's arguments."""
        name = last_name(node.func)
        callee = None
        if is_chain(node.func):
            callee = self.scope.chain_of(node.func)
            shown_by = log_call if name in _ONLY_SHOW else None
            self.chain(
                node.func, Occurrence(callee, Role.CALL, self.arguments(node), logged_by=shown_by)
            )
        else:
            self.visit(node.func)
        self.note_deeds(node, name)
        is_variable = callee is not None and callee.scope == "outer" and not callee.steps
        if is_variable and passes_own_parameters(node, self.top.node):
            self.forwards_to = name
        is_counted = not any(isinstance(argument, ast.Starred) for argument in node.args)
        given: list[tuple[Position, ast.expr]] = list(enumerate(node.args))
        given += [(keyword.arg or MORE, keyword.value) for keyword in node.keywords]
        for position, argument in given:
            role = _role_of_argument(node, name, position)
            if isinstance(position, int) and not is_counted:
                position = MORE
            use = Occurrence(
                _ANY_USE.chain, role, callee=callee, position=position, logged_by=log_call
            )
            self.visit(argument, use)

    def arguments(self, call: ast.Call) -> tuple[tuple[Position, Given], ...]:
        """What a call passes at each position, as far as the code tells."""
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            return ((MORE, None),)
        found: list[tuple[Position, Given]] = list(enumerate(map(self.scope.given, call.args)))
        found += [(one.arg or MORE, self.scope.given(one.value)) for one in call.keywords]
        return tuple(found)

    def note_deeds(self, call: ast.Call, name: str) -> None:
        """Note what the name of a callee shows the code to do."""
        self.introspects |= introspects(call)
        if name in MUTATING_FUNCTIONS and call.args:
            self.changes(call.args[0], "setattr" if name.endswith("attr") else "mutate")
        elif name in MUTATORS and isinstance(call.func, ast.Attribute):
            self.note_mutation(call.func.value, name, call)
        elif name in ("getattr", "attrgetter", "methodcaller", "vars", "getmembers"):
            self.words.add(ANY_ATTRIBUTE)
        elif name in ("eval", "exec") and type(call.func) is ast.Name and len(call.args) == 1:
            self.computed_globals.append("")
        elif name == "interrupt":
            self.publish(call.args)
        elif name in _FORMATTERS:
            self.words.add(FORMATS)
        elif name in ("import_module", "__import__") and call.args:
            self.computed_imports.append(_fixed_start(call.args[0]))
        elif _EXECUTES_TOOLS.fullmatch(name):
            self.words.add(RUNS_TOOLS)
            settings = {one.arg: getattr(one.value, "value", None) for one in call.keywords}
            if name.endswith("ToolNode") or settings.get("checkpointer") is False:
                self.words.add(RUNS_TOOL_NODE)

    def note_mutation(self, holder: ast.expr, method: str, call: ast.Call) -> None:
        """`table.update(a=1)` changes only the entry that it names. Other calls may change any."""
        keys: list[Any] = [None]
        if method == "update" and all(isinstance(one, ast.Dict) for one in call.args):
            keys = [keyword.arg for keyword in call.keywords]
            keys += [text_of(key) for one in call.args for key in getattr(one, "keys", ())]
        if None in keys:
            self.changes(holder, "mutate")
            return
        for key in keys:
            self.changes(ast.Subscript(holder, ast.Constant(key), ast.Store()), "rebind")

    def changes(self, node: ast.expr, how: Any) -> None:
        """Note a write to all that the expression may stand for."""
        for chain in self.scope.may_be(node):
            target = ambient_chain(chain) or chain
            if target.scope != "local":
                self.writes.append(Write(target, how))

    def chain(self, node: ast.expr, use: Occurrence) -> None:
        """Visit a name with its plain steps, which is read, assigned to or deleted."""
        root, steps, defaults = split(node)
        chain = self.scope.chain_of(node)
        if not isinstance(root, ast.Name) and not is_chain(root):
            self.visit(root)
        self.visit_all(defaults)
        # What `self.name` reaches is looked up, so that the name of a method need not count.
        is_own = last_name(root) in ("self", "cls") and chain.scope == "param"
        self.words.update(step.key for step in steps[is_own:] if type(step.key) is str)
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            if steps or self.scope.owner(last_name(root)) is None:
                self.changes(node, "rebind")
            return
        if isinstance(node, ast.Attribute):
            if node.attr in MUTATORS and use.arguments is None:
                self.changes(node.value, "mutate")
            if node.attr in _RUNS_A_TOOL and self.may_be_a_tool(node.value):
                self.words.add(RUNS_TOOLS)
        if use.role:
            is_secret = node in self.secrets or root in self.secrets
            self.uses.append(use._replace(chain=chain, is_secret=is_secret))

    def may_be_a_tool(self, receiver: ast.expr) -> bool:
        """Whether the object is one that cannot be looked up, and is not plainly a model."""
        root = split(receiver).root
        chain = self.scope.chain_of(root)
        if chain.scope not in ("local", "param") or chain.root in ("self", "cls"):
            return False
        makers = [root]
        if isinstance(root, ast.Name):
            makers = (self.scope.owner(root.id) or self.scope).values.get(root.id, [])
        return not makers or not all(map(_makes_a_model, makers))


def _is_sentence(text: ast.JoinedStr) -> bool:
    """Whether its fixed part has words, unlike a URL or `f"Bearer {token}"`."""
    fixed = "".join(text_of(piece) or "" for piece in text.values)
    return "=" not in fixed and (fixed.count(" ") >= 2 or not fixed.isascii())


def _gives_globals(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("globals"), []):
            return True
        case ast.Subscript(holder, ast.Name("__name__")):
            return last_name(holder) == "modules"
    return False


def _global_looked_up(node: ast.expr) -> list[ast.expr] | None:
    """The name, and any default, in `globals()[name]` and its other spellings."""
    match node:
        case ast.Subscript(holder, name, ast.Load()) if _gives_globals(holder):
            return [name]
        case ast.Call(ast.Attribute(holder, "get"), [name, *rest]) if _gives_globals(holder):
            return [name, *rest]
        case ast.Call(ast.Name("getattr"), [holder, name, *rest]) if _gives_globals(holder):
            return [name, *rest]
    return None


def _makes_a_model(node: ast.expr) -> bool:
    return any(last_name(inner) in _MAKES_A_MODEL for inner in ast.walk(node))


def _looks_like_logging(call: ast.Call) -> bool:
    """Whether it may be a log line. Only the live object can confirm that."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr in LOG_METHODS
    return last_name(call.func) == "print" and all(one.arg != "file" for one in call.keywords)


def _passed_on(use: Occurrence) -> Occurrence:
    """What is done with the pieces of a value that is used in this way."""
    role = use.role if use.role & (Role.OFFER | Role.CALL) else Role.READ
    return Occurrence(use.chain, role, logged_by=use.logged_by)


def _role_of_argument(call: ast.Call, name: str, position: Position) -> Role:
    """What a function of this name is taken to do with one of its arguments."""
    if position == MORE:
        configures = MODEL_MAKER.fullmatch(name) or name == "with_config"
        return Role.READ | Role.SPREAD | (Role.CONFIGURE if configures else Role.NONE)
    if position in ("response_format", "response_model", "text_format"):
        return Role.OFFER
    if name == "with_config" or (name in RUNS and position in (1, "config")):
        return Role.READ | Role.CONFIGURE
    if any(keyword.arg == "sort_keys" for keyword in call.keywords):
        return Role.READ | Role.SPREAD
    return _ARGUMENT_ROLES.get(name, Role.READ)


def _offered_variables(function: ast.AST) -> dict[str, Role]:
    """The role of each variable that is offered to a model, as in `llm.bind_tools(tools)`."""
    offered: list[str] = []
    reads: Counter[str] = Counter()
    for node in ast.walk(function):
        if type(node) is ast.Name and type(node.ctx) is ast.Load:
            reads[node.id] += 1
        elif type(node) is ast.Call and last_name(node.func) in _OFFERS:
            offered += [last_name(argument) for argument in node.args]
    only = {name: Role.OFFER for name in offered if name}
    return only | {name: Role.OFFER | Role.READ for name in only if reads[name] > 1}


def _fixed_start(name: ast.expr) -> str:
    """ "plugins." in `f"plugins.{name}"` and in `"plugins." + name`."""
    while isinstance(name, ast.BinOp):
        name = name.left
    if isinstance(name, ast.JoinedStr) and name.values:
        name = name.values[0]
    return text_of(name) or ""
