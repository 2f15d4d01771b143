"""After "backward a second time", finds the earlier call that freed the node."""

from collections.abc import Sequence

from torch import Tensor

from ..backward import Backward, Check
from ..carriers import describe_carrier
from ..stacks import Stack
from ..timeline import Mark, Stamp
from ..trace import Fields

_MESSAGE = "through the graph a second time"


class FreedCheck(Check):
    def __init__(self) -> None:
        # For each line, its latest call that freed nodes without our noting which.
        self._unwalked: dict[Stack, Mark] = {}

    def before(self, call: Backward) -> None:
        if not call.mark.retain_graph:
            call.notes[self] = self._unwalked.get(call.mark.stack)
            self._unwalked[call.mark.stack] = call.mark

    def after(self, call: Backward, gradients: Sequence[Tensor | None] | None) -> None:
        if call.mark.retain_graph or not call.sampled:
            return
        self._forget(call)
        for index in call.walk.executed:
            stamp = call.walk.stamps[index]
            if stamp is not None and not hasattr(stamp, "freed_by"):
                stamp.freed_by = call.mark

    def failed(self, call: Backward, error: BaseException, message: str) -> bool:
        if _MESSAGE not in message:
            return False
        if not call.mark.retain_graph:
            self._forget(call)
        stamp = call.failed_stamp
        suspects = [m for m in self._unwalked.values() if m.clock > (stamp.clock if stamp else 0)]
        if stamp is not None and hasattr(stamp, "freed_by"):
            suspects = [stamp.freed_by]

        def describe() -> Fields:
            recorder, index = call.recorder, call.walk.index_of(stamp)
            carrier = describe_carrier(call, index)
            return {
                "error": message,
                "node": call.node_reference(index),
                "saved": recorder.where_of(stamp, call.names),
                "needed": call.needed(),
                "suspects": [recorder.where_of(mark) for mark in suspects],
                "carrier": None if carrier and _is_another_row(call, stamp, carrier) else carrier,
            }

        call.recorder.observe("freed", (stamp.stack if stamp else None, call.mark.stack), describe)
        return True

    def _forget(self, call: Backward) -> None:
        previous = call.notes.get(self)
        if previous is not None:
            self._unwalked[call.mark.stack] = previous
        else:
            self._unwalked.pop(call.mark.stack, None)


def _is_another_row(call: Backward, stamp: Stamp | None, carrier: Fields) -> bool:
    """A loop of `autograd.grad` over one forward pass, as for a Jacobian, is no training loop."""
    if call.accumulates or carrier["remade"] or stamp is None:
        return False
    memories = (call.recorder.memories.of(leaf) for leaf in call.walk.leaves.values())
    return not any(memory.writes_after(stamp.clock) for memory in memories)
