"""Finds nodes that ran on a saved value that had changed without torch noticing."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from .. import internals
from ..aliases import DATA_ASSIGNMENT
from ..backward import Backward, Check
from ..conflicts import Conflict, describe_conflict
from ..copies import Copies, first_change
from ..internals import Node
from ..memory import Memory, Write
from ..timeline import Stamp
from ..trace import Fields

# These nodes save a tensor that only one of their gradients uses: the position of that gradient.
_MATRIX_PRODUCT: dict[str, int | None] = {"mat2": 0, "self": 1}
_USED_FOR: dict[str, dict[str, int | None]] = {
    "Convolution": {"weight": 0, "input": 1},
    "Mm": _MATRIX_PRODUCT,
    "Bmm": _MATRIX_PRODUCT,
    "Addmm": {"mat2": 1, "mat1": 2},
    "Baddbmm": {"batch2": 1, "batch1": 2},
    "Mul": {"other": 0, "self": 1},
    "Mv": {"vec": 0, "self": 1},
    "Dot": {"tensor": 0, "self": 1},
    "NativeLayerNorm": {"weight": 0, "bias": None},
    "NativeGroupNorm": {"weight": 0},
    "NativeBatchNorm": {"weight": 0},
    "CudnnBatchNorm": {"weight": 0},
}


class SilentCheck(Check):
    def __init__(self, copies: Copies) -> None:
        self._copies = copies

    def before(self, call: Backward) -> None:
        if not (self._copies.escaped or call.sampled) or internals.in_transform():
            return
        walk, memories = call.walk, call.recorder.memories
        # A hook can still write between now and the moment that a node runs.
        watch_all = self._copies.escaped_in_backward or call.is_small_and_first
        inspect = call.recorder.shielded(self._inspect)
        for index in walk.executed:
            node, stamp = walk.nodes[index], walk.stamps[index]
            for _, _, tensor in _kept_tensors(node) if stamp is not None else ():
                writes = memories.of(tensor).writes
                if watch_all or (stamp and writes and writes[-1].clock > stamp.clock):
                    call.add_hook(node.register_prehook(functools.partial(inspect, call, index)))
                    break

    def _inspect(self, call: Backward, index: int, _: object) -> None:
        node, stamp = call.walk.nodes[index], call.walk.stamps[index]
        assert stamp is not None
        for slot, handle, tensor in _kept_tensors(node):
            memory = call.recorder.memories.of(tensor)
            if memory.first_after(stamp.clock) == len(memory.writes):
                continue
            since = _saved_at(memory, tensor, stamp) if handle else stamp.clock
            if since != stamp.clock and internals.unpack_error(node, slot, handle):
                continue  # torch is about to raise
            if _is_used(call, node, slot):
                own = functools.partial(
                    _is_before_saving, stamp, internals.is_custom_function(node)
                )
                conflict = Conflict(index, stamp, slot, tensor, memory, None, 0, 0, None)
                self.compare(call, conflict, since, own, None if handle else "context")

    def compare(
        self, call: Backward, conflict: Conflict, since: int, ignored: Any, unchecked: str | None
    ) -> None:
        """Report the conflict if a write after `since` changed its tensor.

        `unchecked` says why torch checks no version at all for this tensor.
        """
        memory, tensor = conflict.memory, conflict.tensor
        assert memory is not None and tensor is not None
        last = memory.writes[-1] if memory.writes else None
        if last is None or last.clock <= since or not internals.is_plain(tensor):
            return
        copies = list(memory.unguarded.copies) if memory.unguarded else []
        copied = [copy.write for copy in copies if copy.data is not None]
        writes = [write for write in copied if write.clock > since and not ignored(write)]
        if not writes:
            if not ignored(last):
                self._cannot_compare(call, memory, last, unchecked)
            return
        change = first_change(memory, tensor, writes)
        if change is None:
            return
        write = conflict.write = change.write
        if write.stack is not None:
            write.stack.copies_until = math.inf
        self._copies.escaped = True
        conflict.layout = internals.layout_of(tensor)
        conflict.current_version = internals.version_of(tensor)
        shares_counter = write.counter == internals.counter_of(tensor)
        conflict.saved_version = (
            write.version_before if shares_counter else conflict.current_version
        )

        def describe() -> Fields:
            return {
                **describe_conflict(call, conflict),
                "escape": _escape(write, shares_counter, unchecked),
                "changed": change.elements,
                "largest_change": change.largest,
            }

        call.recorder.observe("silent", conflict.key, describe)

    def _cannot_compare(
        self, call: Backward, memory: Memory, write: Write, unchecked: str | None
    ) -> None:
        if unchecked == "context" and write.stack and write.stack.copies_until != math.inf:
            write.stack.copies_until = math.inf  # so that the next such write can be judged
            self._copies.escaped = True
        elif self._copies.ran_out and memory.storage and write.op is not None:
            call.recorder.trace.notice(
                "values_not_compared",
                "Some tensors were written where torch's version check does not look, and were too "
                "large to compare with their earlier values. A silent mutation may have "
                "been missed.",
            )


def _kept_tensors(node: Node) -> Iterator[tuple[str, Any, Tensor]]:
    """The saved tensors, and without a handle those whose version torch does not check."""
    yield from internals.saved_tensors(node)
    if internals.is_custom_function(node):
        code = internals.backward_code(node)
        for name, value in list(vars(node).items()):
            if isinstance(value, Tensor) and code is not None and name in code.co_names:
                yield f"ctx.{name}", None, value


def _is_used(call: Backward, node: Node, slot: str) -> bool:
    if slot.startswith("running_"):
        return not internals.saved_value(node, "training")
    positions = _USED_FOR.get(re.sub(r"Backward\d+$", "", node.name()), {})
    if slot not in positions:
        return True
    position = positions[slot]
    return position is not None and call.walk.wants_gradient(node, position)


def _saved_at(memory: Memory, tensor: Tensor, stamp: Stamp) -> int:
    """A write that bumped the tensor's own version came before the save, or torch will raise."""
    counter = internals.counter_of(tensor)
    for write in reversed(memory.writes):
        if write.clock < stamp.clock:
            break
        if write.counter == counter and write.version_after != write.version_before:
            return write.clock
    return stamp.clock


def _is_before_saving(stamp: Stamp, custom: bool, write: Write) -> bool:
    """A node is made before its op runs, so the op's own writes seem to come after the save."""
    if write.op is None:
        return write.node_clock < stamp.clock + custom
    within = write.stack is not None and write.stack.is_within(stamp.stack)
    return within and (write.node_clock == stamp.clock)


def _escape(write: Write, shares_counter: bool, unchecked: str | None) -> str:
    if write.op is None:
        return "foreign"
    if write.op == DATA_ASSIGNMENT:
        return "data_assignment"
    if write.version_after == write.version_before:
        return "unversioned_op"
    return unchecked if unchecked and shares_counter else "alias"
