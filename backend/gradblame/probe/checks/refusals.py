"""Explains the ops that torch refuses: on a leaf, on certain views, on inference tensors."""

import re
from types import FrameType
from typing import Any

from torch import Tensor

from .. import internals
from ..backward import Backward, Check
from ..lineage import Birth, Lineage
from ..memory import Write
from ..names import Names, running_frames
from ..recorder import Recorder
from ..stacks import from_traceback
from ..timeline import Stamp, stamp_of
from ..trace import Fields

_BASE_MODIFIED = "its base or another view of its base has been modified"
_KINDS = {
    "leaf_modified": re.compile(r"leaf Variable that requires grad is being used in an in-place"),
    "view_modified": re.compile(
        r"(is a view and|view was created in .*? mode and) (is being modified|its base or another)"
    ),
    "inference_tensor": re.compile(
        r"Inference tensors cannot be saved for backward|Inplace update to inference tensor"
    ),
}


class RefusalCheck(Check):
    def __init__(self, recorder: Recorder, lineage: Lineage | None) -> None:
        self._recorder = recorder
        self._lineage = lineage

    def failed(self, call: Backward, error: BaseException, message: str) -> bool:
        if _BASE_MODIFIED not in message or call.failed_stamp is None:
            return self.explain(error)
        stamp, index = call.failed_stamp, call.walk.index_of(call.failed_stamp)
        node = None if index is None else call.walk.nodes[index]
        saved = internals.saved_tensors(node) if node else ()
        views = [
            t for s, h, t in saved if _BASE_MODIFIED in (internals.unpack_error(node, s, h) or "")
        ]
        if index is None or not views:
            return self.explain(error)
        named = re.search(r"Output \d+ of (\w+)", message)
        inputs = [call.walk.nodes[each] for each in call.walk.inputs[index]]
        makers = [stamp_of(n) for n in inputs if named and n.name().startswith(named[1])]
        made = makers[0] if len(makers) == 1 else self._lineage and self._lineage.birth(views[0])
        at = self._recorder.where_of(stamp, call.names)
        self._observe("view_modified", message, at, views[0], made or None, call.names)
        return True

    def explain(self, error: BaseException) -> bool:
        message = str(error)
        kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(message)), None)
        if kind is None or not isinstance(error, RuntimeError):
            return False
        frames: list[FrameType] = running_frames()
        entry = error.__traceback__
        while entry is not None:
            frames.append(entry.tb_frame)
            entry = entry.tb_next
        tensor = self._offender(kind)
        at = self._recorder.where(from_traceback(error.__traceback__), self._recorder.timeline.step)
        made = None if tensor is None else self._birth(kind, tensor)
        self._observe(kind, message, at, tensor, made, self._recorder.names(frames))
        return True

    def _offender(self, kind: str) -> Tensor | None:
        for tensor in self._lineage.refused if self._lineage else ():
            base = internals.base_of(tensor)
            owner = tensor if base is None else base
            if kind == "inference_tensor" and tensor.is_inference():
                return tensor
            if kind == "leaf_modified" and owner.requires_grad and owner.is_leaf:
                return owner
            if kind == "view_modified" and base is not None and self._is_refused_view(tensor):
                return tensor
        return None

    def _is_refused_view(self, view: Tensor) -> bool:
        assert self._lineage is not None
        refused = self._lineage.refused
        return _raises(view) or (view is refused[0] and not any(map(_raises, refused)))

    def _birth(self, kind: str, tensor: Tensor) -> Birth | Stamp | None:
        assert self._lineage is not None
        if kind == "inference_tensor":
            return self._lineage.first_birth(tensor)
        if kind == "view_modified":
            # A slice of a chunk is refused because of the chunk, so go back to where that began.
            node = None if _raises(tensor) else tensor.grad_fn
            base = internals.base_of(tensor)
            while node is not None and base is not None and not _restricts_views(node):
                node = node.next_functions[0][0] if node is not base.grad_fn else None
                if node is not None and internals.is_accumulator(node):
                    node = None
            if node is not None and (stamp := stamp_of(node)):
                return stamp
        return self._lineage.birth(tensor)

    def _observe(
        self,
        kind: str,
        message: str,
        at: Fields | None,
        tensor: Tensor | None,
        made: Any,
        names: Names,
    ) -> None:
        recorder = self._recorder

        def describe() -> Fields:
            write = self._write_to_base(tensor, made) if _BASE_MODIFIED in message else None
            return {
                "kind": kind,
                "error": message,
                "at": at,
                "after_write": _BASE_MODIFIED in message,
                "traced": self._lineage is not None,
                "name": None if tensor is None else names.exactly(tensor),
                "layout": None
                if tensor is None
                else recorder.trace.layout(internals.layout_of(tensor)),
                "made": recorder.where_of(made, names),
                "write": write and recorder.trace.write(write),
            }

        recorder.observe("refusal", (kind, at["stack"] if at else None), describe)

    def _write_to_base(self, view: Tensor | None, made: Birth | Stamp | None) -> Write | None:
        if view is None or made is None:
            return None
        writes = self._recorder.memories.of(view).writes_after(made.clock)
        return next(
            (write for write in writes if write.counter == internals.counter_of(view)), None
        )


def _raises(view: Tensor) -> bool:
    try:
        view.grad_fn  # noqa: B018 (it raises for a view whose base was modified)
    except RuntimeError:
        return True
    return False


def _restricts_views(node: internals.Node) -> bool:
    return internals.is_custom_function(node) or node.name().startswith(("Split", "Unbind"))
