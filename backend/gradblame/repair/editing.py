"""Finds a site's code in the syntax tree, and rewrites it with the user's formatting kept."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, ParentNodeProvider, PositionProvider

from gradblame.intake.syntax import parse
from gradblame.report.base import Frame, Site

N = TypeVar("N", bound=cst.CSTNode)
Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
_SCOPES = (cst.FunctionDef, cst.Lambda, cst.ClassDef, cst.Module)
_PRINTER = cst.Module([])
# Sources are parsed outside the sandbox, by a parser that is slow and that deep nesting crashes.
_MOST_BYTES = 512 << 10
_DEEPEST = 200


class Unsuitable(Exception):
    """The code does not have the form that a rewrite needs."""


@dataclass
class Edit:
    """Changes to nodes, which may lie in several files."""

    replace: dict[cst.CSTNode, cst.CSTNode] = field(default_factory=dict)
    remove: list[cst.CSTNode] = field(default_factory=list)
    before: dict[cst.CSTNode, Sequence[Statement]] = field(default_factory=dict)
    after: dict[cst.CSTNode, Sequence[Statement]] = field(default_factory=dict)


class Workspace:
    """A project's sources, each parsed when it is first needed."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self._room = _MOST_BYTES
        self._modules: dict[str, cst.Module | None] = {}
        self._nodes: dict[str, list[cst.CSTNode]] = {}
        self._positions: dict[cst.CSTNode, CodeRange] = {}
        self._parents: dict[cst.CSTNode, cst.CSTNode] = {}

    def module(self, path: str) -> cst.Module:
        if path not in self._modules:
            self._modules[path] = self._parse(self.files.get(path))
        module = self._modules[path]
        if module is None:
            raise Unsuitable
        return module

    def _parse(self, data: bytes | None) -> cst.Module | None:
        if data is None or len(data) > self._room:
            return None
        self._room -= len(data)
        if not _is_shallow_python(data):
            return None
        try:
            wrapper = MetadataWrapper(cst.parse_module(data), unsafe_skip_copy=True)
            if wrapper.module.bytes != data:
                return None  # a patch would change more than it means to
            self._positions.update(wrapper.resolve(PositionProvider))
            self._parents.update(wrapper.resolve(ParentNodeProvider))
        except (cst.ParserSyntaxError, SyntaxError, ValueError, LookupError, RecursionError):
            return None
        return wrapper.module

    def everywhere(self, kind: type[N], mentioning: str) -> Iterator[N]:
        """In each file that has this text, in any case."""
        for path, data in self.files.items():
            # Half the room is kept for the files that the sites are in.
            fits = path in self._modules or self._room - len(data) > _MOST_BYTES // 2
            if fits and mentioning.lower().encode() in data.lower():
                try:
                    yield from (node for node in self._all_nodes(path) if isinstance(node, kind))
                except Unsuitable:
                    continue

    def _all_nodes(self, path: str) -> list[cst.CSTNode]:
        if path not in self._nodes:
            self._nodes[path] = list(walk(self.module(path)))
        return self._nodes[path]

    def line(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def ancestors(self, node: cst.CSTNode | None) -> Iterator[cst.CSTNode]:
        """From the node itself outwards."""
        while node is not None:
            yield node
            node = self._parents.get(node)

    def scope(self, node: cst.CSTNode) -> cst.CSTNode:
        return next(each for each in self.ancestors(node) if isinstance(each, _SCOPES))

    def node(self, place: Site | Frame | None) -> cst.CSTNode:
        """What ran there: an expression, or for an assignment the whole of it."""
        if place is None:
            raise Unsuitable
        around = [
            (node, where)
            for node in self._all_nodes(place.file)
            if (where := self._positions.get(node))
            and where.start.line <= place.line <= where.end.line
        ]
        span = place.span
        for node, where in around if span else ():
            assert span is not None
            if (where.end.line, where.end.column) == (span.end_line, span.end_column):
                starts_there = (where.start.line, where.start.column) == (place.line, span.column)
                # A method call that is spread over lines is reported from its name on.
                spread = isinstance(node, cst.Call) and where.start.line < place.line
                if isinstance(node, cst.BaseExpression) and (starts_there or spread):
                    parent = self._parents[node]
                    if isinstance(parent, cst.AssignTarget):
                        return self._parents[parent]
                    is_target = isinstance(parent, cst.AugAssign) and parent.target is node
                    return parent if is_target else node
        kinds = (cst.BaseSmallStatement, cst.BaseCompoundStatement, cst.Decorator)
        statements = [node for node, _ in around if isinstance(node, kinds)]
        if not statements:
            raise Unsuitable
        return statements[-1].value if isinstance(statements[-1], cst.Expr) else statements[-1]

    def statements_around(self, node: cst.CSTNode) -> list[Statement]:
        """Those of its own scope that stand directly in a block, innermost first."""
        found: list[Statement] = []
        for each in self.ancestors(node):
            if isinstance(each, _SCOPES):
                break
            in_block = isinstance(self.parent(each), (cst.IndentedBlock, cst.Module))
            if in_block and isinstance(each, (cst.SimpleStatementLine, cst.BaseCompoundStatement)):
                found.append(each)
        if not found:
            raise Unsuitable
        return found

    def statement(self, node: cst.CSTNode) -> Statement:
        return self.statements_around(node)[0]

    def block(self, statement: Statement) -> list[Statement]:
        """The statement and its siblings."""
        parent: Any = self.parent(statement)
        return list(parent.body)

    def apply(self, edit: Edit) -> dict[str, bytes]:
        """The files that the edit changes, as changed."""
        modules = {path: module for path, module in self._modules.items() if module is not None}
        rewritten = {path: module.visit(_Rewriter(edit)).bytes for path, module in modules.items()}
        return {path: data for path, data in rewritten.items() if data != self.files[path]}


def _is_shallow_python(data: bytes) -> bool:
    tree = parse(data)
    if not isinstance(tree, ast.Module):
        return False
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        # Python keeps `a and b and c` flat, where libcst nests it.
        depth += len(node.values) if isinstance(node, ast.BoolOp) else 1
        if depth > _DEEPEST:
            return False
        pending += ((child, depth) for child in ast.iter_child_nodes(node))
    return True


class _Rewriter(cst.CSTTransformer):
    def __init__(self, edit: Edit) -> None:
        super().__init__()
        self._edit = edit

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        edit = self._edit
        node: Any = edit.replace.get(original_node, updated_node)
        before = list(edit.before.get(original_node, ()))
        after = list(edit.after.get(original_node, ()))
        if original_node in edit.remove:
            return (
                cst.FlattenSentinel([*before, *after])
                if before or after
                else cst.RemoveFromParent()
            )
        if before:
            # The blank lines and comments above a statement stay above what now precedes it.
            before[0] = before[0].with_changes(
                leading_lines=[*node.leading_lines, *before[0].leading_lines]
            )
            node = node.with_changes(leading_lines=[])
        return cst.FlattenSentinel([*before, node, *after]) if before or after else node


def descendants(root: cst.CSTNode, kind: type[N]) -> Iterator[N]:
    return (node for node in walk(root) if isinstance(node, kind))


def walk(root: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Outer nodes before inner ones, in the order of the source."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, cst.BaseParenthesizableWhitespace):
            pending += reversed(node.children)


def text(node: cst.CSTNode) -> str:
    return _PRINTER.code_for_node(node).strip()


def quoted(node: cst.CSTNode) -> str:
    """For a title."""
    code = " ".join(re.sub(r"(?m)^\s*#.*|  #.*", "", text(node)).replace("`", "'").split())
    code = re.sub(r" \.(?=[a-zA-Z_])", ".", code)
    return f"`{code if len(code) <= 50 else code[:49] + '…'}`"


def dotted(node: cst.CSTNode | None) -> str | None:
    """The text of `a` or `a.b.c`; None for any other expression."""
    if isinstance(node, cst.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr.value}"
    return node.value if isinstance(node, cst.Name) else None


def called(node: cst.CSTNode | None) -> str:
    """`step` for `optimizer.step()` and for `step()`; empty if the node is no call."""
    function = node.func if isinstance(node, cst.Call) else None
    function = function.attr if isinstance(function, cst.Attribute) else function
    return function.value if isinstance(function, cst.Name) else ""


def variables(root: cst.CSTNode) -> set[str]:
    """Each `a` and `a.b` that it mentions."""
    labels: set[cst.CSTNode | None] = {each.attr for each in descendants(root, cst.Attribute)}
    labels.update(each.keyword for each in descendants(root, cst.Arg))
    return {name for each in walk(root) if each not in labels and (name := dotted(each))}


def assigned(root: cst.CSTNode) -> list[str]:
    """The variables that the assignments in it bind."""
    pending: list[cst.CSTNode] = [each.target for each in descendants(root, cst.AssignTarget)]
    pending += [each.target for each in descendants(root, cst.AugAssign)]
    for target in pending:
        if isinstance(target, (cst.Tuple, cst.List)):
            pending += [element.value for element in target.elements]
    return [name for target in pending if (name := dotted(target))]


def parenthesized(node: cst.BaseExpression) -> cst.BaseExpression:
    """Safe as an operand, and before a dot."""
    atoms = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)
    if node.lpar or isinstance(node, atoms):
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def method(node: cst.BaseExpression, name: str, *arguments: str) -> cst.Call:
    function = cst.Attribute(parenthesized(node), cst.Name(name))
    return cst.Call(function, [cst.Arg(cst.parse_expression(each)) for each in arguments])


def assignment(target: cst.BaseExpression, value: cst.BaseExpression) -> cst.Assign:
    if not isinstance(target, cst.BaseAssignTargetExpression):
        raise Unsuitable
    return cst.Assign([cst.AssignTarget(target)], value)


def parsed(code: str) -> Statement:
    try:
        return cst.parse_statement(code)
    except cst.ParserSyntaxError as error:
        raise Unsuitable from error


def bare(statement: Statement) -> Statement:
    """Without the blank lines above it, for a move. Its comments go with it."""
    return statement.with_changes(leading_lines=[e for e in statement.leading_lines if e.comment])


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)


def with_keyword(call: cst.Call, name: str, value: str) -> cst.Call:
    expression, args = cst.parse_expression(value), list(call.args)
    if old := keyword(call, name):
        args[args.index(old)] = old.with_changes(value=expression)
        return call.with_changes(args=args)
    tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    new = cst.Arg(expression, cst.Name(name), tight)
    if args:
        last = args[-1]
        if isinstance(last.value, cst.GeneratorExp):
            last = last.with_changes(value=parenthesized(last.value))
        new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
        comma = args[-2].comma if len(args) > 1 else cst.MaybeSentinel.DEFAULT
        args[-1] = last.with_changes(comma=comma, whitespace_after_arg=cst.SimpleWhitespace(""))
    return call.with_changes(args=[*args, new])


def without_argument(call: cst.Call, argument: cst.Arg) -> cst.Call:
    args = [arg for arg in call.args if arg is not argument]
    if args and argument is call.args[-1]:
        ending = {"comma": argument.comma, "whitespace_after_arg": argument.whitespace_after_arg}
        args[-1] = args[-1].with_changes(**ending)
    spacing = call.whitespace_before_args if args else cst.SimpleWhitespace("")
    return call.with_changes(args=args, whitespace_before_args=spacing)
