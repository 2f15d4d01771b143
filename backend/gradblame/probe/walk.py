"""Walks an autograd graph, without recursion, and describes it for the trace."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from . import internals
from .internals import Node
from .memory import Memory
from .names import Names
from .recorder import Recorder
from .timeline import Stamp, stamp_of
from .trace import Fields

MOST_NODES = 250_000
VERSIONS = re.compile(r"is at version (\d+); expected version (\d+)")


class Walk:
    """The nodes in breadth-first order from the roots. A node's id is its index."""

    def __init__(self, roots: Sequence[Node], wanted: Sequence[Any]) -> None:
        self._wanted = wanted
        self.ids: dict[Node, int] = {root: i for i, root in enumerate(dict.fromkeys(roots))}
        self.nodes: list[Node] = list(self.ids)
        self.roots = list(range(len(self.nodes)))
        self.inputs: list[list[int]] = []
        ids, nodes = self.ids, self.nodes
        for node in nodes:
            inputs = []
            for child, _ in node.next_functions:
                if child is not None:
                    index = ids.get(child)
                    if index is None:
                        index = ids[child] = len(nodes)
                        nodes.append(child)
                    inputs.append(index)
            self.inputs.append(inputs)

    @functools.cached_property
    def stamps(self) -> list[Stamp | None]:
        return [stamp_of(node) for node in self.nodes]

    @functools.cached_property
    def leaves(self) -> dict[int, Tensor]:
        nodes = enumerate(self.nodes)
        return {index: node.variable for index, node in nodes if internals.is_accumulator(node)}

    @functools.cached_property
    def users(self) -> list[list[int]]:
        users: list[list[int]] = [[] for _ in self.nodes]
        for index, inputs in enumerate(self.inputs):
            for child in inputs:
                users[child].append(index)
        return users

    @functools.cached_property
    def targets(self) -> set[int]:
        """The nodes whose incoming gradient the caller asked for."""
        if not self._wanted:
            return set(self.leaves)
        by_leaf = {id(leaf): index for index, leaf in self.leaves.items()}
        found = set()
        for each in self._wanted:
            node = each.grad_fn if isinstance(each, Tensor) else each.node
            found.add(by_leaf.get(id(each)) if node is None else self.ids.get(node))
        return {index for index in found if index is not None}

    @functools.cached_property
    def executed(self) -> set[int] | range:
        """The nodes that backward runs: with `inputs=`, only those on a path to one."""
        if not self._wanted:
            return range(len(self.nodes))
        executed: set[int] = set()
        pending = list(self.targets)
        while pending:
            fresh = set(self.users[pending.pop()]) - executed
            executed |= fresh
            pending.extend(fresh)
        return executed

    def wants_gradient(self, node: Node, position: int) -> bool:
        edges = node.next_functions
        index = self.ids.get(edges[position][0]) if position < len(edges) else None
        return index is not None and (index in self.executed or index in self.targets)

    def index_of(self, stamp: Stamp | None) -> int | None:
        return (
            next((i for i, each in enumerate(self.stamps) if each is stamp), None)
            if stamp is not None
            else None
        )


class SavedVersions:
    """Learns the version at which a tensor was saved. Torch tells it only by raising."""

    def __init__(self) -> None:
        self._known: dict[Any, int] = {}

    def of(
        self, node: Node, stamp: Stamp | None, saved: tuple[str, Any, Tensor], memory: Memory
    ) -> int:
        slot, handle, tensor = saved
        current = internals.version_of(tensor)
        if current == 0:
            return 0
        # An unrolled loop saves one tensor many times over, and raising is slow.
        key = None
        if stamp is not None:
            key = (stamp.stack, slot, internals.counter_of(tensor), memory.first_after(stamp.clock))
            if key in self._known:
                return self._known[key]
        versions = VERSIONS.search(internals.unpack_error(node, slot, handle) or "")
        if versions is None or int(versions[1]) != current:  # it may be about another of a list
            return current
        if key is not None and key[3] < len(memory.writes):
            self._known[key] = int(versions[2])
        return int(versions[2])


def describe_nodes(recorder: Recorder, walk: Walk, names: Names) -> list[Fields]:
    trace, versions = recorder.trace, SavedVersions()
    described = []
    for index, node in enumerate(walk.nodes[:MOST_NODES]):
        stamp = walk.stamps[index]
        fields: Fields = {
            "name": node.name().rpartition("::")[2],
            "inputs": [child for child in walk.inputs[index] if child < MOST_NODES],
            "shape": internals.output_shape(node),
        }
        if stamp is not None:
            fields["stack"] = trace.stack(stamp.stack)
            fields["module"] = names.module(stamp.call)
            fields["step"], fields["clock"] = stamp.step, stamp.clock
        if index in walk.leaves:
            fields["leaf"] = names.tensor(walk.leaves[index]) or "unnamed leaf"
        saved_fields = []
        for saved in internals.saved_tensors(node):
            slot, _, tensor = saved
            if not internals.counter_of(tensor):
                continue
            memory = recorder.show(tensor, names)
            current = internals.version_of(tensor)
            written = stamp is not None and memory.first_after(stamp.clock) < len(memory.writes)
            saved_fields.append(
                {
                    "slot": slot,
                    "storage": memory.number,
                    "layout": trace.layout(internals.layout_of(tensor)),
                    "version": versions.of(node, stamp, saved, memory) if written else current,
                    "current_version": current,
                }
            )
        if saved_fields:
            fields["saved"] = saved_fields
        described.append(fields)
    return described
