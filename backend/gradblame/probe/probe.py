"""Puts the taps and checks together, and takes them off again."""

import gc
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor

from . import internals
from .aliases import DataTap, NumpyTap
from .backward import Backward, BackwardTap, Check
from .carriers import note_holders_at_step
from .checks.checkpoint import CheckpointCheck
from .checks.cut import CutCheck
from .checks.freed import FreedCheck
from .checks.growth import GrowthCheck
from .checks.nonfinite import NonFiniteCheck
from .checks.refusals import RefusalCheck
from .checks.silent import SilentCheck
from .checks.stale import StaleCheck
from .copies import Copies
from .hooks import HookTap
from .lineage import Lineage
from .lines import LineTracer
from .measuring import Measuring
from .nodes import NodeTap
from .optimizers import Optimizers
from .patches import PROBE_FOLDER
from .recorder import Recorder
from .reference import build_reference, differentiate_gradients
from .stacks import Stack, from_traceback
from .trace import Fields, Trace
from .writes import WriteTap

_PROGRESS_SECONDS = 0.2


class Probe(Check):
    """Watches torch from its creation until `remove`. Only one can be in place at a time."""

    def __init__(
        self,
        trace: Trace,
        instruments: dict[str, Any],
        plain_hint: str,
        earlier: Recorder | None = None,
    ) -> None:
        self.recorder = recorder = Recorder(trace, instruments)
        if earlier is not None:
            recorder.carry_on_from(earlier)
        self._progress_due = 0.0
        self._finished = False
        recorder.patches.on_undo(internals.forget_compiler_rules)

        copies, lines = Copies(recorder), LineTracer(recorder)
        nodes = NodeTap(recorder, plain_hint)
        self._writes = WriteTap(recorder, copies)
        self._numpy = NumpyTap(recorder, copies)
        DataTap(recorder, copies)
        self.optimizers = optimizers = Optimizers(recorder)
        lineage = Lineage(recorder, self._writes) if "lineage" in instruments else None

        silent, nonfinite = SilentCheck(copies), NonFiniteCheck(recorder, optimizers)
        checkpoints = CheckpointCheck(recorder, lines)
        self._cuts = CutCheck(recorder, optimizers, lineage)
        self._refusals = RefusalCheck(recorder, lineage)
        self.checks: list[Check] = [
            *(self, StaleCheck(recorder.memories), FreedCheck(), silent, nonfinite, self._cuts),
            *(self._refusals, checkpoints, GrowthCheck(recorder, lines)),
        ]
        if "measure" in instruments:
            plan = instruments["measure"]
            self.checks.append(Measuring(recorder, optimizers, plan, self.finish_with))
        if "reference" in instruments:
            self.checks += build_reference(recorder, instruments["reference"])
        if "second_order" in instruments:
            differentiate_gradients(recorder)
        self.backward = nonfinite.tap = BackwardTap(recorder, nodes, self.checks)
        HookTap(self.backward, silent, checkpoints)

        nodes.listeners += [self._writes.pass_operands_to, self._numpy.compare_in_turn]
        recorder.timeline.on_new_step.append(
            lambda: recorder.shielded(note_holders_at_step)(recorder)
        )
        if "numpy_lines" in instruments:
            lines.add(self._numpy.compare_after_line)
        internals.on_compiler_loaded(recorder.patches, self._follow_compiler)
        trace.emit(
            "hello",
            python=platform.python_version(),
            torch=str(torch.__version__),
            platform=f"{platform.system()} {platform.machine()}",
        )

    def _follow_compiler(self) -> None:
        def start() -> None:
            self._cuts.on_compile()
            self._writes.lift()

        internals.on_compile(self.recorder.patches, start, self._writes.restore)

    def before(self, call: Backward) -> None:
        self._numpy.compare_before_backward()

    def after(self, call: Backward, gradients: Sequence[Tensor | None] | None) -> None:
        if time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + _PROGRESS_SECONDS
            self._send_totals()

    def finish_with(self, error: BaseException | None, stopped_at: Stack | None = None) -> None:
        """End the trace. `error` ended the script, or else `stopped_at` is where we stop it."""
        if self._finished:
            return
        self._finished = True
        shielded = self.recorder.shielded
        ending = shielded(self._describe_error)(error) if error is not None else None
        for check in self.checks:
            shielded(check.finish)(error is None and stopped_at is None)
        shielded(self.recorder.send_histories)()
        self._send_totals()
        trace = self.recorder.trace
        trace.emit("end", error=ending, stopped_at=trace.stack(stopped_at))

    def remove(self) -> None:
        self.recorder.patches.undo()

    def _send_totals(self) -> None:
        recorder, timeline = self.recorder, self.recorder.timeline
        recorder.trace.emit(
            "totals",
            steps=timeline.step if timeline.backward_calls else 0,
            backward_calls=timeline.backward_calls,
            nodes=timeline.nodes,
            writes=recorder.memories.total_writes,
            counts=recorder.trace.counts,
        )

    def _describe_error(self, error: BaseException) -> Fields:
        chain = list(_chain(error))
        # A library may have wrapped torch's error in its own. The innermost has the best traceback.
        explained = any(self.backward.has_explained(each) for each in chain)
        explained = explained or any(self._refusals.explain(each) for each in reversed(chain))
        trace = self.recorder.trace
        fields: Fields = {
            "types": [kind.__name__ for each in chain for kind in type(each).__mro__[:-2]]
            or ["BaseException"],
            "message": _text(error)[:4000],
            "stack": trace.stack(from_traceback(error.__traceback__)),
            "explained": explained,
        }
        if isinstance(error, ModuleNotFoundError):
            fields["module"] = error.name
        if isinstance(error, OSError) and isinstance(error.filename, str):
            fields["path"] = error.filename
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            trace.source(error.filename)
            fields["message"] = str(error.msg)
            if path := trace.files.own_path(error.filename):
                fields["syntax"] = {"file": path, "line": error.lineno}
        return fields


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it only rewraps."""
    for _ in range(8):
        if error is None:
            return
        yield error
        inner = error.__cause__ or error.__context__
        rewraps = error.__cause__ or (inner is not None and _text(inner)[:80] in _text(error))
        error = inner if rewraps else None


def hide_probe_from_compiler() -> None:
    modules = [
        m
        for m in list(sys.modules.values())
        if str(vars(m).get("__file__")).startswith(PROBE_FOLDER)
    ]
    pending = [value for module in modules for value in vars(module).values()]
    names = {module.__name__ for module in modules}
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, CodeType) and value.co_filename.startswith(PROBE_FOLDER):
            internals.hide_from_compiler(value)
            pending += value.co_consts
        elif isinstance(value, FunctionType):
            pending.append(value.__code__)
        elif isinstance(value, type) and value.__module__ in names:
            pending += vars(value).values()
        elif type(value).__name__ in (
            "property",
            "cached_property",
            "staticmethod",
            "_lru_cache_wrapper",
        ):
            pending += gc.get_referents(value) + list(getattr(value, "__dict__", {}).values())
