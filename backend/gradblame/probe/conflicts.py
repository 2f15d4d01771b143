"""A saved tensor and the write that spoiled it, whether or not torch noticed."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from . import internals
from .backward import Backward
from .carriers import describe_carrier
from .internals import Layout
from .memory import Memory, Write
from .stacks import Stack
from .timeline import Stamp
from .trace import Fields


@dataclass
class Conflict:
    index: int | None
    stamp: Stamp | None
    slot: str | None
    tensor: Tensor | None
    """None where torch hides what the node saved."""
    memory: Memory | None
    layout: Layout | None
    saved_version: int
    current_version: int
    write: Write | None
    had_graph: bool = False
    """It required a gradient when it was saved, which what a hook hands back may not show."""
    saved_at: Stack | None = None
    """Where it was saved, if that is not where the node was made."""

    @property
    def key(self) -> Any:
        return self.stamp and self.stamp.stack, self.write and (self.write.stack, self.write.op)


def describe_conflict(call: Backward, conflict: Conflict) -> Fields:
    recorder, names = call.recorder, call.names
    trace, memory, write, tensor = recorder.trace, conflict.memory, conflict.write, conflict.tensor
    node = call.node_reference(conflict.index)
    if memory is not None:
        recorder.show(memory, names)
        if write is not None:
            memory.pin(write)
    base = None if tensor is None else internals.base_of(tensor)
    owner = tensor if base is None else base
    slot = conflict.slot or ""
    return {
        "node": node,
        "slot": conflict.slot,
        "saved": (
            recorder.where(conflict.saved_at, conflict.stamp.step)
            if conflict.saved_at and conflict.stamp
            else recorder.where_of(conflict.stamp, names)
        ),
        "needed": call.needed(),
        "tensor": {
            "name": memory and (names.storage(memory) or memory.name),
            "layout": conflict.layout and trace.layout(conflict.layout),
            "storage": memory and memory.number,
            "saved_version": conflict.saved_version,
            "current_version": conflict.current_version,
        },
        "role": (
            "parameter"
            if (memory and names.is_parameter(memory)) or _is_trainable_leaf(owner)
            else "activation"
            if conflict.had_graph
            or slot.startswith("result")
            or (owner is not None and owner.requires_grad)
            else "buffer"
        ),
        "write": write and trace.write(write),
        "write_module": write and names.module(write.call),
        "carrier": describe_carrier(call, conflict.index),
    }


def _is_trainable_leaf(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and tensor.is_leaf
