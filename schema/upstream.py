"""Reads the protocol out of the source of upstream's Python SDK, without running it.

Definitions are found by what they contain, in whichever file. What cannot be found or read in
full raises `Unreadable`: nothing is guessed.
"""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import distribution

from schema.shapes import Choice, Member, Shape

PACKAGE = "github-copilot-sdk"

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_SIMPLE = {
    "Any": "any",
    "str": "string",
    "datetime": "string",
    "UUID": "string",
    "int": "integer",
    "float": "number",
    "timedelta": "number",
    "bool": "boolean",
}
# The event envelope decodes `data` in two steps, and derives `type` from the text in `raw_type`.
_ENVELOPE_VARIABLES = {"data_obj": "data"}
# Hand-written calls build their messages in helpers, which have helpers of their own.
_HELPER_DEPTH = 2


class Unreadable(Exception):
    """A definition of upstream's is missing or incomplete."""


@dataclass
class _Module:
    generated: bool
    types: dict[str, ast.ClassDef | ast.expr] = field(default_factory=dict)
    functions: dict[str, _Function] = field(default_factory=dict)
    senders: dict[str, list[_Function]] = field(default_factory=dict)
    """By method name, the functions that send it."""


def installed_sources() -> list[str]:
    files = distribution(PACKAGE).files or ()
    return [file.read_text("utf-8") for file in files if file.suffix == ".py"]


class Upstream:
    def __init__(self, sources: Iterable[str]) -> None:
        self._modules = [parse(text) for text in sources]
        self.digests: dict[str, str] = {}
        """Of each definition that has been read, leaving out its prose."""

    def method(self, name: str) -> tuple[Shape, Shape] | None:
        """The parameters and result of a generated method."""
        for module, function in self._callers(name, generated=True):
            members: dict[str, Member] = {}
            for argument in function.args.args:
                if argument.arg == "params":
                    declared = self._shape(argument.annotation, module)
                    if len(declared) != 1:
                        return declared, self._shape(function.returns, module)
                    members = declared[0].members
            if "sessionId" in _strings(function):
                members["sessionId"] = Member(lambda: [Choice("string")], required=True)
            return [Choice("object", members=members)], self._shape(function.returns, module)
        return None

    def words(self, name: str) -> set[str] | None:
        """The member names that a hand-written call and its helpers mention."""
        nodes: list[ast.AST] = [function for _, function in self._callers(name, generated=False)]
        if not nodes:
            return None
        for _ in range(_HELPER_DEPTH):
            nodes = list({*nodes, *(helper for node in nodes for helper in self._helpers(node))})
        words = {word for node in nodes for word in _strings(node) if word.isidentifier()}
        self._record(f"method {name}", sorted(words))
        return words

    def event(self, name: str) -> Shape | None:
        """The data of an event type."""
        module, kinds = self._find("SessionEventType")
        for constant, value in _enum_values(kinds).items():
            if value == name and constant in self._event_data:
                return self._shape(self._event_data[constant], module)
        return None

    @cached_property
    def _event_data(self) -> dict[str, ast.expr]:
        return _event_data(self._find("SessionEvent")[1])

    def _callers(self, name: str, *, generated: bool) -> Iterator[tuple[_Module, _Function]]:
        for module in self._modules:
            if module.generated == generated:
                yield from ((module, function) for function in module.senders.get(name, ()))

    def _helpers(self, node: ast.AST) -> Iterator[ast.AST]:
        names = {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}
        for module in self._modules:
            if not module.generated:
                private = (name for name in names & module.functions.keys() if name[0] == "_")
                yield from (module.functions[name] for name in private)
                classes = (module.types[name] for name in names & module.types.keys())
                yield from filter(None, map(_decoder, classes))

    def _find(self, name: str, near: _Module | None = None) -> tuple[_Module, ast.AST]:
        for module in filter(None, (near, *self._modules)):
            if module.generated and name in module.types:
                return module, module.types[name]
        raise Unreadable(f"upstream does not define {name}")

    def _shape(self, annotation: ast.AST | None, module: _Module) -> Shape:
        match annotation:
            case ast.Constant(value=None):
                return []
            case ast.Constant(value=str(text)):
                return self._shape(ast.parse(text, mode="eval").body, module)
            case ast.BinOp(left=left, right=right):
                return self._shape(left, module) + self._shape(right, module)
            case ast.Subscript(value=ast.Name(id="list"), slice=item):
                return [Choice("array", items=self._shape(item, module))]
            case ast.Subscript(value=ast.Name(id="dict"), slice=ast.Tuple(elts=[_, item])):
                return [Choice("map", items=self._shape(item, module))]
            case ast.Name(id=name) if name in _SIMPLE:
                return [Choice(_SIMPLE[name])]
            case ast.Name(id=name):
                return self._named(name, module)
        raise Unreadable(f"cannot read the type {annotation and ast.unparse(annotation)}")

    def _named(self, name: str, near: _Module) -> Shape:
        module, node = self._find(name, near)
        if not isinstance(node, ast.ClassDef):
            self._record(name, [ast.unparse(node)])
            return self._shape(node, module)
        if node.bases:
            values = frozenset(_enum_values(node).values())
            self._record(name, sorted(values))
            return [Choice("string", values=values)]
        fields = _fields(node)
        self._record(name, sorted(f"{key}={ast.unparse(line)}" for key, line in fields.items()))
        members = {key: self._member(line, module) for key, line in fields.items()}
        return [Choice("object", members=members)]

    def _member(self, line: ast.AnnAssign, module: _Module) -> Member:
        if (tag := _tag(line)) is not None:
            return Member(lambda: [Choice("string", values=frozenset([tag]))], required=True)
        return Member(lambda: self._shape(line.annotation, module), required=line.value is None)

    def _record(self, name: str, parts: list[str]) -> None:
        """Two modules can define one name, so a name may have several digests."""
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
        self.digests[name] = " ".join(sorted({digest, *self.digests.get(name, "").split()}))


@cache
def parse(text: str) -> _Module:
    try:
        tree = ast.parse(text)
    except SyntaxError as error:
        raise Unreadable(f"a file of upstream's is cut off or broken: {error.msg}") from None
    module = _Module(generated="AUTO-GENERATED" in text[:200])
    for node in tree.body:
        match node:
            case ast.ClassDef(name=name):
                module.types[name] = node
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                module.types[name] = value
        for part in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(part, _Function):
                module.functions[part.name] = part
            if isinstance(part, ast.AsyncFunctionDef):
                for method in _methods_sent(part):
                    module.senders.setdefault(method, []).append(part)
    return module


def _methods_sent(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Call(func=ast.Attribute(attr="request"), args=[ast.Constant(str(name)), *_]):
                yield name


def _event_data(envelope: ast.AST) -> dict[str, ast.expr]:
    """The type that the envelope's decoder chooses for each constant of `SessionEventType`."""
    types = {}
    for node in ast.walk(envelope):
        match node:
            case ast.match_case(
                pattern=ast.MatchValue(value=ast.Attribute(attr=constant)),
                body=[ast.Assign(value=ast.Call(func=ast.Attribute(value=data)))],
            ):
                types[constant] = data
    return types


def _strings(node: ast.AST) -> set[str]:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def _enum_values(node: ast.AST) -> dict[str, str]:
    values = {}
    for line in ast.iter_child_nodes(node):
        match line:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(value))):
                values[name] = value
    return values


def _decoder(node: ast.AST) -> ast.AST | None:
    methods = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.FunctionDef))
    return next((method for method in methods if method.name == "from_dict"), None)


def _tag(line: ast.AnnAssign) -> str | None:
    match line.annotation, line.value:
        case ast.Subscript(value=ast.Name(id="ClassVar")), ast.Constant(value=str(tag)):
            return tag
    return None


def _fields(node: ast.ClassDef) -> dict[str, ast.AnnAssign]:
    """A class's fields by their names on the wire, which only its decoder knows."""
    decoder = _decoder(node)
    if decoder is None:
        raise Unreadable(f"upstream's {node.name} has no decoder")
    keys = {}
    for line in ast.iter_child_nodes(decoder):
        if isinstance(line, ast.Assign):
            for part in ast.walk(line.value):
                match part:
                    case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(key), *_]):
                        variable = ast.unparse(line.targets[0])
                        keys[_ENVELOPE_VARIABLES.get(variable, variable)] = str(key)
    fields = {}
    for line in node.body:
        if isinstance(line, ast.AnnAssign) and ast.unparse(line.annotation) != "SessionEventType":
            name = ast.unparse(line.target)
            if name not in keys and _tag(line) is None:
                raise Unreadable(f"upstream's {node.name} declares {name} but does not decode it")
            fields[keys.pop(name, name)] = line
    if keys:
        raise Unreadable(f"upstream's {node.name} decodes {min(keys)} but does not declare it")
    return fields
