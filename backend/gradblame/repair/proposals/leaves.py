"""Makes a write to a trainable leaf legal."""

import contextlib
from collections.abc import Iterator

import libcst as cst

from gradblame.repair.editing import Edit, Unsuitable, called, descendants, dotted, text
from gradblame.repair.proposals.base import Context, Proposal
from gradblame.repair.proposals.writes import (
    clone_before_write,
    inplace_flag,
    out_of_place,
    written,
)


def leaf_write(context: Context) -> Iterator[Proposal]:
    """An update belongs under `no_grad`. A step of the computation needs a tensor of its own."""
    culprit = context.finding.culprit
    node = context.code.node(culprit)
    reads_gradient = any(each.attr.value == "grad" for each in descendants(node, cst.Attribute))
    in_forward = culprit and any(frame.function == "_call_impl" for frame in culprit.stack)
    rules = [_under_no_grad, out_of_place, inplace_flag, clone_before_write]
    if reads_gradient:
        rules = rules[:1]
    elif in_forward and not isinstance(context.code.parent(node), cst.Expr):
        rules = [*rules[1:], rules[0]]
    for rule in rules:
        with contextlib.suppress(Unsuitable):
            yield from rule(context)


def _under_no_grad(context: Context) -> Iterator[Proposal]:
    code = context.code
    statement = code.statement(code.node(context.finding.culprit))
    if not isinstance(statement, cst.SimpleStatementLine):
        return
    # The updates of several parameters follow each other, and share one block.
    block = code.block(statement)
    group, leaf = [statement], dotted(written(code.node(context.finding.culprit)))
    for following in (
        block[block.index(statement) + 1 :] if ".grad" in text(statement.body[0]) else ()
    ):
        if not isinstance(following, cst.SimpleStatementLine) or not _is_update(
            following.body[0], leaf
        ):
            break
        group.append(following)
    body = [statement.with_changes(leading_lines=[]), *group[1:]]
    item = cst.WithItem(cst.parse_expression("torch.no_grad()"))
    new = cst.With([item], cst.IndentedBlock(body), leading_lines=statement.leading_lines)
    edit = Edit({statement: new}, remove=[*group[1:]])
    yield Proposal(
        "Put the write under `torch.no_grad()`", context.importing_torch(edit, statement)
    )


def _is_update(node: cst.CSTNode, leaf: str | None) -> bool:
    """A write from a gradient, or another write to `leaf`."""
    write = node.value if isinstance(node, cst.Expr) else node
    to_item = isinstance(node, cst.Assign) and isinstance(node.targets[0].target, cst.Subscript)
    to_leaf = leaf is not None and dotted(written(write)) == leaf
    if called(write).endswith("_") or isinstance(node, cst.AugAssign):
        return to_leaf or ".grad" in text(node)
    return to_item and to_leaf
