"""Finds parameters that never get a gradient, and inputs that a loss does not reach."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..backward import Backward, Check
from ..flows import Cut, Rank, surest_cuts
from ..lineage import Lineage
from ..optimizers import Optimizers
from ..patches import Patches
from ..reading import names_read
from ..recorder import Recorder
from ..timeline import Mark
from ..trace import Fields

_NO_GRAPH = re.compile(r"element \d+ of tensors does not require grad")
_UNUSED_INPUT = "appears to not have been used in the graph"


@dataclass
class _Waiting:
    """A parameter that an optimizer holds, and that has had no gradient so far."""

    ordinal: int
    bit: int
    name: str | None = None
    trainable: bool = False
    """It required a gradient during some backward call."""
    used_in: int | None = None
    """The step in which a forward pass first took it."""
    clock: int = 0


class CutCheck(Check):
    def __init__(self, recorder: Recorder, optimizers: Optimizers, lineage: Lineage | None) -> None:
        self._recorder = recorder
        self._optimizers = optimizers
        self._flows = lineage.flows if lineage and "cuts" in recorder.instruments else None
        self._waiting: dict[int, _Waiting] = {}
        self._fed: set[int] = set()
        self._ordinals = 0
        self._needed: Fields | None = None
        self._last_call: Mark | None = None
        self._listening: Patches | None = None
        self._compiled = False
        optimizers.on_hold.append(self._hold)
        optimizers.on_step.append(self._note_starved)
        recorder.patches.on_undo(self._stop_listening)

    def _hold(self, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            self._ordinals += 1
            if id(parameter) not in self._fed:
                bit = self._flows.bit(parameter) if self._flows else 0
                self._waiting[id(parameter)] = _Waiting(self._ordinals, bit)
                if self._flows:
                    self._flows.used &= ~bit  # initialising it was no use of it
        if self._listening is None and not self._compiled:
            self._listening = Patches()
            self._listening.wrap(torch.nn.Module, "__getattr__", self._module_attribute)

    def on_compile(self) -> None:
        """The compiler knows `Module.__getattr__` by identity."""
        self._compiled = True
        self._stop_listening()

    def _stop_listening(self) -> None:
        if self._listening is not None:
            self._listening.undo()
            self._listening = None

    def _module_attribute(self, original: Any, module: Any, name: str) -> Any:
        """A module that fetches a parameter while it runs is using it, with or without a graph."""
        value = original(module, name)
        waiting = self._waiting.get(id(value))
        if waiting is not None and waiting.used_in is None:
            self._recorder.shielded(self._note_fetch)(waiting, value)
        return value

    def _note_fetch(self, waiting: _Waiting, parameter: Tensor) -> None:
        if parameter.requires_grad and self._recorder.stacks.capture(sys._getframe())[1]:
            waiting.used_in = self._recorder.timeline.step
            waiting.clock = self._recorder.timeline.tick()

    def _take_stock(self) -> list[tuple[_Waiting, Tensor]]:
        """Strike off the parameters that have a gradient, and return the trainable rest."""
        held = self._optimizers.parameters() if self._waiting else {}
        left = []
        for key in self._waiting.keys() & held.keys():
            parameter = held[key]
            if not parameter.is_leaf or parameter.grad is not None:
                self._strike_off(key)
            elif parameter.requires_grad:
                left.append((self._waiting[key], parameter))
        if not self._waiting:
            self._stop_listening()
        return left

    def _strike_off(self, key: int) -> None:
        self._waiting.pop(key, None)
        self._fed.add(key)

    def before(self, call: Backward) -> None:
        if self._flows:
            outputs = [output for output in call.outputs if isinstance(output, Tensor)]
            call.notes[self] = self._flows.reach_backward(outputs)

    def after(self, call: Backward, gradients: Sequence[Tensor | None] | None) -> None:
        if not self._waiting:
            return
        for wanted, gradient in zip(call.inputs, gradients or (), strict=False):
            if gradient is not None and id(wanted) in self._waiting:
                self._strike_off(id(wanted))
        self._last_call = call.mark
        if call.accumulates:
            self._note_starved()

    def _note_starved(self) -> None:
        """Name them now, while the variables that hold them are in scope."""
        fresh = [pair for pair in self._take_stock() if not pair[0].trainable]
        if fresh and self._last_call:
            names = self._recorder.names()
            self._needed = self._needed or self._recorder.where_of(self._last_call)
            for waiting, parameter in fresh:
                waiting.trainable, waiting.name = True, names.tensor(parameter)

    def failed(self, call: Backward, error: BaseException, message: str) -> bool:
        if _NO_GRAPH.search(message):
            targets = list(self._optimizers.parameters().values()) if call.accumulates else []
            targets = [each for each in [*call.inputs] or targets if isinstance(each, Tensor)]
        elif _UNUSED_INPUT in message:
            reached = {id(leaf) for leaf in call.walk.leaves.values()}
            tensors = [each for each in call.inputs if isinstance(each, Tensor)]
            targets = [
                t for t in tensors if id(t) not in reached and t.grad_fn not in call.walk.ids
            ]
        else:
            return False

        def describe() -> Fields:
            cuts, starved = [], [target for target in targets if target.requires_grad]
            if self._flows:
                bits = 0
                for target in starved:
                    bits |= self._flows.of(target).get(None, 0)
                cuts = surest_cuts(call.notes[self], bits or -1, Rank.FROZEN)
                severed = sum({call.notes[self][cut] for cut in cuts})
                starved = [t for t in starved if self._flows.bit(t) & severed] or starved
            call.send_graph()
            names = [call.names.tensor(target) or "an unnamed tensor" for target in starved]
            return {"error": message, "needed": call.needed(), **self._describe(names, cuts, True)}

        call.recorder.observe("cut", call.mark.stack, describe)
        return True

    def finish(self, completed: bool) -> None:
        """Only a whole run shows that a parameter never learns; a rerun is told which ones."""
        asked = self._recorder.instruments.get("starved")
        if not completed and asked is None:
            return
        self._take_stock()
        starved = sorted(
            (w for w in self._waiting.values() if w.trainable), key=lambda w: w.ordinal
        )
        groups: dict[Any, list[_Waiting]] = {}
        read = self._names_read_in_forward() if starved else set()
        for waiting in starved:
            bare = waiting.name is not None and waiting.name.isidentifier()
            used = waiting.used_in is not None or (bare and waiting.name in read)
            if self._flows is None:
                groups.setdefault(((), used), []).append(waiting)
            elif waiting.ordinal in (asked or ()):
                found = surest_cuts(self._flows.reaching, waiting.bit, Rank.CUSTOM_FUNCTION)
                used = bool(found or (used and waiting.bit & self._flows.used))
                groups.setdefault((tuple(found), used), []).append(waiting)
        for (cuts, used), group in groups.items():
            fields = {
                **self._describe([w.name or "an unnamed parameter" for w in group], cuts, used),
                "needed": self._needed,
                "ordinals": [waiting.ordinal for waiting in group],
                "used_in": max(waiting.used_in or 1 for waiting in group),
                "clock": min(waiting.clock for waiting in group),
            }
            self._recorder.observe("cut", (cuts, used), fields.copy)

    def _describe(self, names: list[str], cuts: Sequence[Cut], used: bool) -> Fields:
        return {
            "parameters": names,
            "used": used,
            "traced": self._flows is not None,
            "cuts": [{"at": self._recorder.where(cut.stack), "op": cut.op} for cut in cuts],
        }

    def _names_read_in_forward(self) -> set[str]:
        """A parameter outside any module counts as used if a line that built graph reads it."""
        read: set[str] = set()
        stacks = [self._recorder.stacks.root]
        for stack in stacks:
            stacks += stack.by_position.values()
            for code, (line, last_line, *_) in stack.all_entries() if stack.node_step else ():
                if self._recorder.trace.files.own_path(code.co_filename):
                    read |= names_read(code, line, last_line)
        return read
