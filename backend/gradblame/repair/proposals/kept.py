"""Mends a value that is kept across steps at its source: a cache, or a target with a graph."""

from collections.abc import Iterator

import libcst as cst

from gradblame.diagnosis.code import last_name
from gradblame.repair.editing import (
    Edit,
    Unsuitable,
    assigned,
    called,
    dotted,
    method,
    parsed,
    quoted,
    text,
    variables,
)
from gradblame.repair.proposals.base import Context, Proposal
from gradblame.repair.proposals.steps import (
    carrier_at_backward,
    end_of_step,
    making_frames,
    old_node,
    with_graph_freed,
)
from gradblame.report.base import Frame
from gradblame.report.graph import Graph

_CACHES = ("cached_property", "lru_cache", "cache")


def drop_cache_decorator(context: Context) -> Iterator[Proposal]:
    for frame in reversed(making_frames(context)):
        function = context.code.scope(context.code.node(frame))
        if not isinstance(function, cst.FunctionDef):
            continue
        for each in function.decorators:
            kind = called(each.decorator) or last_name(dotted(each.decorator) or "")
            if kind not in _CACHES:
                continue
            as_property = Edit({each.decorator: cst.Name("property")})
            edit = as_property if kind == "cached_property" else Edit(remove=[each])
            subject = f"`{function.name.value}`"
            effect = f"Each step now computes {subject} from that step's weights."
            yield from with_graph_freed(context, f"Stop caching {subject}", edit, effect)


def empty_cache(context: Context) -> Iterator[Proposal]:
    """As in `if self.table is None: self.table = ...`, which is never computed again."""
    code = context.code
    name, backward = carrier_at_backward(context)
    around = code.statements_around(code.node(context.finding.carrier))
    tests = [each.test for each in around if isinstance(each, cst.If)]
    is_lazy = any(
        text(test).endswith(" is None") and last_name(name) in map(last_name, variables(test))
        for test in tests
    )
    # A state starts the same way, and is then updated.
    stores = [
        store
        for kind in (cst.Assign, cst.AugAssign)
        for store in code.everywhere(kind, last_name(name))
        if last_name(name) in map(last_name, assigned(store)) and not text(store).endswith("None")
    ]
    if is_lazy and len(stores) == 1:
        edit = Edit(after={end_of_step(context, backward): [parsed(f"{name} = None")]})
        effect = f"Each step now computes `{name}` from that step's weights."
        yield from with_graph_freed(context, f"Forget `{name}` after each step", edit, effect)


def detach_where_made(context: Context) -> Iterator[Proposal]:
    """A target, or an old policy's output, is a constant from the start."""
    graph, old = old_node(context)
    frames = making_frames(context)
    live = {node.stack for node in graph.nodes if node.step == graph.step}
    # A helper may serve the forward pass too, and then only its caller can tell the two apart.
    shared = {_place(frame) for n in live if n is not None for frame in context.report.stacks[n]}
    alone = [frame for frame in frames if _place(frame) not in shared]
    if not alone and _feeds_itself(graph, old):
        raise Unsuitable  # a recurrence, which would be cut within each step too
    for frame in (alone or frames)[-1:]:
        node = context.code.node(frame)
        if isinstance(node, cst.BaseExpression):
            edit = Edit({node: method(node, "detach")})
            effect = f"Gradients no longer flow back through {quoted(node)}."
            yield from with_graph_freed(context, f"Detach {quoted(node)}", edit, effect)


def _place(frame: Frame) -> tuple[str, int, str]:
    return frame.file, frame.line, repr(frame.span)


def _feeds_itself(graph: Graph, old: int) -> bool:
    """Whether the old node's line has, in this step, computed something from it."""
    stack = graph.nodes[old].stack
    pending = [i for i, n in enumerate(graph.nodes) if n.stack == stack and n.step == graph.step]
    seen = set(pending)
    for index in pending:
        fresh = set(graph.nodes[index].inputs) - seen
        seen |= fresh
        pending += fresh
    return old in seen
