"""Mends a cut graph, where the cut is a conversion or a mode that can simply be left out."""

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.editing import (
    Edit,
    called,
    dotted,
    keyword,
    parenthesized,
    quoted,
    with_keyword,
)
from gradblame.repair.proposals.base import Context, Proposal

_MODES = ("no_grad", "inference_mode")


def keep_graph(context: Context) -> Iterator[Proposal]:
    node = context.code.node(context.finding.culprit)
    calls_around = map(called, context.code.ancestors(node))
    if (new := _connected(node)) is None or "numpy" in calls_around:
        return
    edit = Edit({node: new})
    # As in `torch.tensor([a.item(), b.item()])`, where the numbers are wrapped again.
    for outer in context.code.ancestors(node):
        if outer is not node and _is_rewrap(outer) and (whole := _connected(outer)):
            node, new, edit = outer, whole, Edit({outer: whole})
    if isinstance(context.code.parent(node), cst.Expr):
        edit = Edit(remove=[context.code.statement(node)])
        yield Proposal(f"Remove {quoted(node)}", edit)
    else:
        yield Proposal(f"Use {quoted(new)} in place of {quoted(node)}", edit)


def _is_rewrap(node: cst.CSTNode) -> bool:
    wrappers = ("tensor", "Tensor", "FloatTensor", "Variable")
    return isinstance(node, cst.Call) and called(node) in wrappers and bool(node.args)


def _connected(node: cst.CSTNode) -> cst.BaseExpression | None:
    if isinstance(node, cst.Attribute) and node.attr.value == "data":
        return node.value
    if not isinstance(node, cst.Call):
        return None
    if isinstance(node.func, cst.Attribute) and called(node) in ("detach", "detach_", "item"):
        return _connected(node.func.value) or node.func.value
    if not node.args or not (_is_rewrap(node) or dotted(node.func) == "float"):
        return None
    value = node.args[0].value
    if isinstance(value, (cst.List, cst.Tuple)):
        elements = [e.with_changes(value=_connected(e.value) or e.value) for e in value.elements]
        value = value.with_changes(elements=elements)
    elif isinstance(value, cst.ListComp):
        value = value.with_changes(elt=_connected(value.elt) or value.elt)
    else:
        return parenthesized(_connected(value) or value)
    return cst.Call(cst.parse_expression("torch.stack"), [cst.Arg(value)])


def stack_the_list(context: Context) -> Iterator[Proposal]:
    node = context.code.node(context.finding.culprit)
    if isinstance(node, cst.Call) and _is_rewrap(node) and dotted(node.args[0].value):
        new = cst.Call(cst.parse_expression("torch.stack"), [cst.Arg(node.args[0].value)])
        yield Proposal(f"Use {quoted(new)} in place of {quoted(node)}", Edit({node: new}))


def record_block(context: Context) -> Iterator[Proposal]:
    code = context.code
    for node in code.ancestors(code.node(context.finding.culprit)):
        if isinstance(node, cst.Decorator) and _is_mode(node.decorator):
            yield Proposal(f"Remove {quoted(node)}", Edit(remove=[node]))
        elif isinstance(node, cst.With) and isinstance(node.body, cst.IndentedBlock):
            mode, *others = (each.item for each in node.items)
            if _is_mode(mode) and not others:
                first, *rest = node.body.body
                assert isinstance(first, (cst.SimpleStatementLine, cst.BaseCompoundStatement))
                first = first.with_changes(
                    leading_lines=[*node.leading_lines, *first.leading_lines]
                )
                edit = Edit(remove=[node], after={node: [first, *rest]})  # type: ignore[list-item]
                yield Proposal(f"Take this block out from under {quoted(mode)}", edit)


def _is_mode(node: cst.BaseExpression) -> bool:
    return (called(node) or dotted(node) or "").endswith(_MODES)


def non_reentrant(context: Context) -> Iterator[Proposal]:
    node = context.code.node(context.finding.culprit)
    if isinstance(node, cst.Call) and (
        "checkpoint" in called(node) or keyword(node, "use_reentrant")
    ):
        edit = Edit({node: with_keyword(node, "use_reentrant", "False")})
        yield Proposal("Pass `use_reentrant=False`", edit)
