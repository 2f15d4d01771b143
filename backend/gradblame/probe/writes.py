"""Records every write to a tensor: those that go through the dispatcher, and those that do not."""

import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import internals
from .copies import Copies
from .internals import Layout, MutatingOp, counter_of, layout_of, version_of
from .memory import Memory, Write
from .patches import drop_own_frames
from .recorder import Recorder
from .timeline import Stamp

# Each fills its first argument.
_COLLECTIVES = {
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "recv", "gather", "scatter"),
    *("allgather", "_allgather_base", "all_gather_single"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("alltoall", "alltoall_base", "all_to_all_single"),
}
_SAVE_NOTHING = {"copy_", "add_", "sub_", "fill_", "zero_"}
_new_write: Any = tuple.__new__


class Operand(NamedTuple):
    """A tensor that an in-place op on a view may have saved. `CopySlices` does not show which."""

    memory: Memory
    counter: int
    layout: Layout


class WriteTap:
    def __init__(self, recorder: Recorder, copies: Copies) -> None:
        self._recorder = recorder
        self._copies = copies
        self._begin = self._make_begin()
        self._operands: list[Operand] | None = None
        self._lifts = 0
        self._lift_lock = threading.RLock()
        self._installed = True

        scalar_ops, other_ops = internals.mutating_ops()
        self._scalar_kernels = [(op, self._kernel(op)) for op in scalar_ops]
        kernels = [(op, self._kernel(op)) for op in other_ops]
        for code in {kernel.__code__ for _, kernel in kernels}:
            internals.hide_from_compiler(code, callees=True)
        patches = recorder.patches
        with internals.native_stderr_muted():
            patches.on_undo(internals.override(kernels))
        self._remove_scalar_kernels = internals.override(self._scalar_kernels)
        patches.on_undo(self._uninstall)
        internals.on_transform(patches, self.lift, self.restore)
        internals.on_increment_version(patches, self._increment_version)
        patches.wrap(torch.autograd.function.FunctionCtx, "mark_dirty", self._mark_dirty)
        if torch.distributed.is_available():
            group = torch.distributed.ProcessGroup
            for name in _COLLECTIVES & vars(group).keys():
                patches.wrap(group, name, self._collective(name))

    def lift(self) -> None:
        """Step aside for a `torch.func` transform, whose wrapped scalars cannot reach Python."""
        with self._lift_lock:
            self._lifts += 1
            if self._lifts == 1:
                self._remove_scalar_kernels()

    def restore(self) -> None:
        with self._lift_lock:
            self._lifts -= 1
            if self._lifts == 0 and self._installed:
                self._remove_scalar_kernels = internals.override(self._scalar_kernels)

    def _uninstall(self) -> None:
        self._installed = False
        self._remove_scalar_kernels()

    def pass_operands_to(self, stamp: Stamp) -> None:
        """The node made right after a write to a view is the `CopySlices` that wraps its op."""
        if self._operands is not None:
            stamp.operands, self._operands = self._operands, None

    def note(
        self, op: str, tensor: Tensor, frame: FrameType | None, before: int, after: int
    ) -> None:
        """Record a write that the kernels do not see."""
        pending = self._begin(op, tensor, frame, before != after)
        if pending:
            memory, fields, copy = pending
            fields[7:9] = before, after
            self._finish(memory, fields, copy)

    def _make_begin(self) -> Callable[..., Any]:
        recorder, copies = self._recorder, self._copies
        capture, memory_of, timeline = (
            recorder.stacks.capture,
            recorder.memories.of,
            recorder.timeline,
        )

        def begin(op: str, tensor: Tensor, frame: FrameType | None, bumps: bool) -> Any:
            """Runs before every write, so it is kept flat."""
            counter = counter_of(tensor)
            if not counter:  # an inference tensor, which no node can have saved
                return None
            memory = memory_of(tensor)
            stack, call = capture(frame)
            if frame is None and memory.lent_at:  # on a thread of the process group
                stack, call, op = memory.lent_at
            copy = None
            until = stack.copies_until
            if memory.unguarded or not bumps or until is None or until >= timeline.step:
                copy = copies.before_write(memory, tensor, stack, counter, bumps)
            version = version_of(tensor)
            fields = [
                *(0, timeline.node_clock, timeline.step, op, stack, call, counter),
                *(version, version, layout_of(tensor), timeline.optimizer),
            ]
            return memory, fields, copy

        return begin

    def _finish(self, memory: Memory, fields: list[Any], copy: Any) -> None:
        fields[0] = self._recorder.timeline.tick()
        write = _new_write(Write, fields)
        self._recorder.memories.add(memory, write)
        if copy is not None:
            self._copies.keep(memory, write, copy)

    def _kernel(self, op: MutatingOp) -> Callable[..., Any]:
        name, operands, call = op.name, op.operands, op.call
        begin, finish, fault = self._begin, self._finish, self._recorder.report_fault
        may_save = name not in _SAVE_NOTHING

        def invoke(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            for index in operands:
                if index < len(args) and not isinstance(args[index], (Tensor, type(None))):
                    return op.call_with_numbers(keys, *args, **kwargs)
            return call(keys, *args, **kwargs)

        def general(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            prepare = self._recorder.shielded(self._prepare)
            pending = prepare(op, args, kwargs, sys._getframe().f_back)
            try:
                result = invoke(keys, args, kwargs)
            except BaseException as error:
                drop_own_frames(error)
                raise
            self._recorder.shielded(self._complete)(op, pending or [])
            return result

        def in_place(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            """`general`, trimmed for the usual case of one ordinary tensor."""
            tensor = args[0]
            try:
                if internals.has_torch_function(tensor):
                    pending = self._recorder.shielded(begin)(
                        name, tensor, sys._getframe().f_back, True
                    )
                else:
                    pending = begin(name, tensor, sys._getframe().f_back, True)
                    if may_save and internals.base_of(tensor) is not None:
                        self._remember_operands(args)
            except Exception as error:
                pending = None
                fault(error)
            try:
                result = invoke(keys, args, kwargs)
            except BaseException as error:
                drop_own_frames(error)
                raise
            if pending:
                pending[1][8] += 1
                finish(*pending)
            return result

        # These do not always bump the version by one, or move the tensor to another storage.
        irregular = name.startswith(("resize", "_resize", "set_"))
        return in_place if op.has_kernel and op.targets == [0] and not irregular else general

    def _remember_operands(self, args: tuple[Any, ...]) -> None:
        timeline = self._recorder.timeline
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        with internals.no_torch_function():
            if timeline.node_clock and any(tensor.requires_grad for tensor in tensors):
                of = self._recorder.memories.of
                self._operands = [Operand(of(t), counter_of(t), layout_of(t)) for t in tensors]

    def _prepare(
        self, op: MutatingOp, args: Any, kwargs: Any, frame: FrameType | None
    ) -> list[Any]:
        # A fused optimizer's first list holds the parameters, and it may not bump their versions.
        fused = not op.has_kernel and op.name.startswith("_fused")
        tensors = args[0] if fused else op.written(args, kwargs)
        if not op.has_kernel and not fused and tensors and tensors[0].is_cpu:
            return []  # on the CPU, `_foreach_` ops call the single ops, which are recorded
        started = self._recorder.timeline.tick()
        return [(t, started, self._begin(op.name, t, frame, not fused)) for t in tensors]

    def _complete(self, op: MutatingOp, prepared: list[Any]) -> None:
        for tensor, started, pending in prepared:
            if pending is None:
                continue
            memory, fields, copy = pending
            if not op.has_kernel and memory.writes_after(started):
                continue  # it fell back on the single ops
            fields[8] = version_of(tensor)
            if op.name.startswith("resize") and fields[7] == fields[8]:
                continue
            self._finish(memory, fields, copy)
            moved_to = self._recorder.memories.of(tensor)
            if moved_to is not memory:
                self._finish(moved_to, fields, None)

    def _note_all(
        self, op: str, tensors: Iterable[Any], frame: FrameType | None, bump: int
    ) -> None:
        for tensor in tensors:
            if isinstance(tensor, (list, tuple)):
                self._note_all(op, tensor, frame, bump)
            elif isinstance(tensor, Tensor) and counter_of(tensor):
                self.note(op, tensor, frame, version_of(tensor), version_of(tensor) + bump)
                if not bump:
                    lent = (*self._recorder.stacks.capture(frame), op)
                    self._recorder.memories.of(tensor).lent_at = lent

    def _mark_dirty(self, original: Any, context: Any, *tensors: Any) -> Any:
        self._recorder.shielded(self._note_all)("mark_dirty", tensors, sys._getframe(), 1)
        return original(context, *tensors)

    def _increment_version(self, original: Any, tensors: Iterable[Tensor]) -> Any:
        tensors = tuple(tensors)
        self._recorder.shielded(self._note_all)("increment_version", tensors, sys._getframe(), 1)
        return original(tensors)

    def _collective(self, name: str) -> Callable[..., Any]:
        def collective(original: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
            self._recorder.shielded(self._note_all)(name.strip("_"), args[:1], sys._getframe(), 0)
            return original(group, *args, **kwargs)

        return collective
