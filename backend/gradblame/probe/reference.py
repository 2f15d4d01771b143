"""Runs a faulty script as the mathematics that it writes down, for its fixes to be compared with.

Every tensor is cloned as autograd saves it, so no later write can reach it. `allowances` then lift
whichever other rule of torch the script broke.
"""

import dis
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import internals
from .names import running_frames
from .recorder import Recorder

_LEAF_REFUSAL = "leaf Variable that requires grad is being used in an in-place"
_VIEW_REFUSAL = "is a view and is being modified inplace"
_ABOUT_THE_LEAF = {"grad", "backward", "retain_grad", "register_hook"}


def build_reference(recorder: Recorder, allowances: Sequence[str]) -> None:
    patches = recorder.patches
    internals.under_saved_tensor_hooks(patches, _copy)
    if "retained_graphs" in allowances:
        internals.on_backward(patches, _retaining)
    if "kept_contexts" in allowances:
        patches.replace(torch.autograd.function.BackwardCFunction, "__setattr__", _set_to_copy)
    if "no_checkpoints" in allowances:
        patches.wrap(torch.utils.checkpoint, "checkpoint", _without_checkpoint)
    if "no_inference_mode" in allowances:
        patches.replace(torch.inference_mode, "__enter__", _enter_no_grad)
        patches.replace(torch.inference_mode, "__exit__", _leave_no_grad)
    if "refused_writes" in allowances:
        mode = _LegalWrites(recorder)
        mode.__enter__()  # type: ignore[no-untyped-call]
        patches.on_undo(lambda: mode.__exit__(None, None, None))  # type: ignore[no-untyped-call]


def differentiate_gradients(recorder: Recorder) -> None:
    """Gives every `autograd.grad` a graph. That changes nothing unless a result enters a loss."""

    def run(engine: Any, outputs: Any, seeds: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("accumulate_grad", True) and not internals.in_backward():
            args = (True, True, *args[2:])
        return engine(outputs, seeds, *args, **kwargs)

    internals.on_backward(recorder.patches, run)


def _copy(tensor: Tensor) -> Tensor:
    with internals.no_torch_function(), torch.no_grad():
        return tensor.clone()


def _retaining(engine: Any, outputs: Any, seeds: Any, _: bool, *args: Any, **kwargs: Any) -> Any:
    return engine(outputs, seeds, True, *args, **kwargs)


def _set_to_copy(context: Any, name: str, value: Any) -> None:
    """A custom Function may keep a tensor as a plain attribute, where no hook sees it."""
    object.__setattr__(context, name, _copy(value) if type(value) is Tensor else value)


def _without_checkpoint(_: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    return function(*args, **{k: v for k, v in kwargs.items() if k not in (*own, "early_stop")})


def _enter_no_grad(self: Any) -> None:
    self.grad_was_enabled = torch.is_grad_enabled()
    torch.set_grad_enabled(not self.mode)


def _leave_no_grad(self: Any, *_: object) -> None:
    torch.set_grad_enabled(self.grad_was_enabled)


class _LegalWrites(TorchFunctionMode):
    """Carries out the writes that torch refuses, unless their meaning is in doubt."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        # By the `id` of a refused tensor: itself, and the clone that replaces it for this step.
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}
        recorder.timeline.on_new_step.append(self._stand_ins.clear)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(getattr(function, "__self__", function), "__name__", "")
        if self._stand_ins and name not in _ABOUT_THE_LEAF:
            args = self._substituted(args)
            kwargs = {key: self._substituted(value) for key, value in kwargs.items()}
        try:
            result = function(*args, **kwargs)
        except RuntimeError as error:
            if not args or not isinstance(args[0], Tensor) or "out" in kwargs:
                raise
            target, operands = args[0], [*args[1:], *kwargs.values()]
            if _LEAF_REFUSAL in str(error) and self._is_update(target, operands):
                with torch.no_grad():
                    return function(*args, **kwargs)
            is_own_leaf = internals.base_of(target) is None and type(target) is Tensor
            if not (_VIEW_REFUSAL in str(error) or (_LEAF_REFUSAL in str(error) and is_own_leaf)):
                raise
            clone = target.clone()
            result = function(clone, *args[1:], **kwargs)
            self._stand_ins[id(target)] = target, clone
        return tuple(map(_writable, result)) if type(result) is tuple else _writable(result)

    def _substituted(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._substituted, value))
        return self._stand_ins[id(value)][1] if id(value) in self._stand_ins else value

    def _is_update(self, target: Tensor, operands: list[Any]) -> bool:
        """It sets a leaf's value, as opposed to being a step of the computation."""
        base = internals.base_of(target)
        leaf = target if base is None else base
        if any(isinstance(each, Tensor) and each.requires_grad for each in operands):
            return leaf.grad is not None and not self._in_forward()
        if not self._in_forward():
            return True
        return isinstance(leaf, torch.nn.Parameter) and not _rebinds_variable()

    def _in_forward(self) -> bool:
        return self._recorder.stacks.capture(running_frames()[-1])[1] is not None


def _writable(value: Any) -> Any:
    return internals.as_ordinary_view(value) if isinstance(value, Tensor) else value


def _rebinds_variable() -> bool:
    """As in `h += x`, where `h` merely started out as a parameter."""
    frame = running_frames()[-1]
    following = (i for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
    return next(following).opname.startswith("STORE_FAST")
