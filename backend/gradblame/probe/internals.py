"""Every use of a private torch API. `selftest` checks at start-up that they still hold.

Writes are seen by overriding each mutating op's `ADInplaceOrView` kernel. That is where torch bumps
versions, it covers every thread and C++ composites, and other ops pay nothing. The obvious
alternatives change what is being watched: saved-tensor hooks switch the version check off, and a
dispatch mode makes the errors of `_foreach_` ops and collectives disappear.

Nodes are seen through anomaly mode, which calls `torch.fx.traceback.format_stack` for each new node
and keeps the result in the node's metadata.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import torch
import torch.fx.traceback
from torch import Tensor

from .patches import Patches

_C: Any = torch._C
_aten: Any = torch.ops.aten
Node = Any
Shape = tuple[int, ...]
Layout = tuple[Shape, Shape, int, torch.dtype]

MODULE_CALL: CodeType = torch.nn.Module._wrapped_call_impl.__code__
ENGINE: CodeType = torch.autograd.graph._engine_run_backward.__code__
MODULE_CONVERSION: CodeType = torch.nn.Module._apply.__code__
no_torch_function: Callable[[], contextlib.AbstractContextManager[None]] = _C.DisableTorchFunction
has_torch_function: Callable[[Tensor], bool] = _C._has_torch_function_unary
current_node: Callable[[], Node | None] = _C._current_autograd_node
in_transform: Callable[[], bool] = _C._are_functorch_transforms_active
is_transform_wrapper: Callable[[Tensor], bool] = _C._functorch.is_functorch_wrapped_tensor
foreach_norm: Callable[[list[Tensor]], Sequence[Tensor]] = torch._foreach_norm
SET_GRAD_ENABLED: Any = _C._set_grad_enabled
DATA: Any = _C.TensorBase.data


# Tensors

_read_pointer = ctypes.c_size_t.from_address


def _find_counter_offset() -> int:
    """Python cannot ask whether two tensors share a version counter, so we read its address.

    It is the one early field of `TensorImpl` that `detach()` shares and `.data` does not.
    """
    with torch.inference_mode(False):
        first = torch.empty(1, device="cpu")
        tensors = first, first.detach(), DATA.__get__(first)
    for offset in range(16, 96, 8):
        own, shared, separate = (_read_pointer(t._cdata + offset).value for t in tensors)
        if own == shared != separate:
            return offset
    raise RuntimeError("the version counter was not found in TensorImpl")


_COUNTER_OFFSET = _find_counter_offset()


def counter_of(tensor: Tensor) -> int:
    """Identifies the version counter for as long as it lives. 0 for an inference tensor."""
    return _read_pointer(tensor._cdata + _COUNTER_OFFSET).value


def version_of(tensor: Tensor) -> int:
    return tensor._version


def identity_of(tensor: Tensor) -> int:
    return tensor._cdata


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def layout_of(tensor: Tensor) -> Layout:
    try:
        return tensor.shape, tensor.stride(), int(tensor.storage_offset()), tensor.dtype
    except RuntimeError:  # sparse or nested
        return (() if tensor.is_nested else tensor.shape), (), 0, tensor.dtype


def is_plain(tensor: Tensor) -> bool:
    """Its values can be read without running anyone else's code."""
    return not (
        tensor.is_meta
        or tensor.is_nested
        or tensor.is_quantized
        or is_transform_wrapper(tensor)
        or _C._functorch.is_legacy_batchedtensor(tensor)
        or _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)
    )


def module_members(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its submodules, and its parameters and buffers, without calling any of its methods."""
    state = vars(module)
    return state.get("_modules", {}), {**state.get("_parameters", {}), **state.get("_buffers", {})}


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Compute on tensors without the script's modes, autograd or our own tap noticing."""
    with (
        no_torch_function(),
        _C._DisableTorchDispatch(),
        _C._DisableFuncTorch(),
        _C._DisableAutocast(),
        _C._AutoDispatchBelowADInplaceOrView(),
    ):
        yield


def is_tracing() -> bool:
    """A compiler or tracer is running the code on stand-ins, so nothing real is happening."""
    keys = _C._TorchDispatchModeKey
    modes = (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)
    return any(_C._get_dispatch_mode(key) is not None for key in modes)


# Nodes


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def writes_scratch() -> bool:
    """Whether a write by the engine itself goes to a gradient in transit, which nothing saves."""
    return not torch.is_grad_enabled() and not is_accumulator(current_node())


def stamp_of(node: Node) -> Any:
    return node.metadata.get("traceback_")


def output_shape(node: Node) -> list[int] | None:
    try:
        return [int(size) for size in node._input_metadata[0].shape]
    except (IndexError, RuntimeError, AttributeError):
        return None


def is_accumulator(node: Node) -> bool:
    return type(node) is _C._functions.AccumulateGrad


def is_custom_function(node: Node) -> bool:
    return isinstance(node, _C._FunctionBase)


def backward_code(node: Node) -> CodeType | None:
    """The `backward` of a custom Function."""
    function = node._forward_cls.backward
    return getattr(getattr(function, "__wrapped__", function), "__code__", None)


def saved_value(node: Node, name: str) -> Any:
    return getattr(node, "_saved_" + name, None)


@functools.cache
def _slots(kind: Any) -> list[tuple[str, str]]:
    return [(name[11:], name) for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_tensors(node: Node) -> Iterator[tuple[str, Any, Tensor]]:
    """Yields slot, handle and tensor. Leaves out what is freed, or packed by the script's hooks."""
    for slot, attribute in _slots(node.__class__):
        try:
            found = getattr(node, attribute)
        except RuntimeError:  # a list that was freed
            continue
        many = isinstance(found, tuple)
        for index, handle in enumerate(found if many else (found,)):
            if handle is not None and handle.unpack_hook is None:
                tensor = handle.data
                if tensor is not None:
                    yield (f"{slot}[{index}]" if many else slot), handle, tensor


def unpack_error(node: Node, slot: str, handle: Any) -> str | None:
    """What torch would raise on fetching this saved tensor."""
    name = slot.partition("[")[0]
    try:
        if name == slot:
            getattr(node, "_saved_" + name)
        elif hasattr(handle, "unpack") and not _is_saved_output(handle):
            handle.unpack()
        else:
            getattr(node, "saved_tensors" if name == "tensors" else "_saved_" + name)
    except RuntimeError as error:
        return str(error)
    return None


def _is_saved_output(handle: Any) -> bool:
    """A node's own output can be unpacked only through the node, with all else in its list."""
    try:
        handle.unpack()
    except RuntimeError as error:
        return "No grad_fn" in str(error) or "detached in-place" in str(error)
    return False


def on_new_node(patches: Patches, stamp: Callable[[], list[str]]) -> None:
    patches.replace(torch.fx.traceback, "format_stack", stamp)
    hide_from_compiler(stamp.__code__, callees=True)


def is_watched() -> bool:
    """Whether a probe is in place, which may be from another copy of this package."""
    return getattr(torch.fx.traceback.format_stack, "__name__", "") == "stamp_node"


def compiler_wants_stacks() -> bool:
    return bool(torch.fx.traceback.should_preserve_node_meta)


def on_backward(patches: Patches, wrapper: Callable[..., Any]) -> None:
    for module in (torch.autograd, torch.autograd.graph):
        patches.wrap(module, "_engine_run_backward", wrapper)


def on_saved_tensor_hooks(patches: Patches, wrapper: Callable[..., Any]) -> None:
    patches.wrap(_C._autograd, "_push_saved_tensors_default_hooks", wrapper)


def under_saved_tensor_hooks(patches: Patches, first: Callable[[Tensor], Tensor]) -> None:
    """Pass every tensor that is saved through `first`, also ahead of the script's own hooks."""
    hooks = _C._autograd
    push, pushed = hooks._push_saved_tensors_default_hooks, False

    def set_pushed(wanted: bool) -> None:
        nonlocal pushed
        if wanted and not pushed:
            push(first, lambda tensor: tensor)
        elif pushed and not wanted:
            hooks._pop_saved_tensors_default_hooks()
        pushed = wanted

    def push_after_first(original: Any, pack: Any, unpack: Any) -> None:
        inlined = is_tracing() or isinstance(pack, torch.fx.GraphModule)
        original(pack if inlined else lambda tensor: pack(first(tensor)), unpack)

    # `torch.func` refuses to start under any hooks.
    def disable(original: Any, *args: Any) -> None:
        set_pushed(False)
        original(*args)

    def enable(original: Any) -> None:
        original()
        set_pushed(True)

    set_pushed(True)
    patches.on_undo(lambda: set_pushed(False))
    on_saved_tensor_hooks(patches, push_after_first)
    patches.wrap(hooks, "_saved_tensors_hooks_disable", disable)
    patches.wrap(hooks, "_saved_tensors_hooks_enable", enable)


def as_ordinary_view(tensor: Tensor) -> Tensor:
    """The same view without torch's ban on writes, where the ban guards no gradient."""
    base, made = tensor._base, _C._autograd.CreationMeta
    if base is None or tensor.is_inference():
        return tensor
    how = _C._autograd._get_creation_meta(tensor)
    if how == made.MULTI_OUTPUT_NODE:
        tensor = tensor.view_as(tensor)  # an ordinary view has to be its node's only output
    elif how != made.NO_GRAD_MODE or base.requires_grad:
        return tensor
    _C._autograd._set_creation_meta(tensor, made.DEFAULT)
    return tensor


def on_increment_version(patches: Patches, wrapper: Callable[..., Any]) -> None:
    patches.wrap(_C, "_increment_version", wrapper)


# Devices


def on_default_device(patches: Patches, wrapper: Callable[..., Any]) -> None:
    from torch.utils import _device

    patches.wrap(_device.DeviceContext, "__init__", wrapper)


def default_device_for(function: Any) -> torch.device | None:
    """What `with torch.device(...)` or `set_default_device` is about to give this function."""
    module = sys.modules["torch.utils._device"]
    device: torch.device | None = module.CURRENT_DEVICE
    return device if device is not None and function in module._device_constructors() else None


def enter_beneath_other_modes(mode: Any) -> None:
    """A mode leaves by popping the top one, except the default device's, which must be lowest."""
    others = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())][::-1]
    lowest = [each for each in others if type(each).__name__ == "DeviceContext"]
    for each in [*lowest, mode, *(each for each in others if each not in lowest)]:
        _C._push_on_torch_function_stack(each)


# torch.compile


def hide_from_compiler(code: CodeType, *, callees: bool = False) -> None:
    """A compiled function's eager stretches must not take our frames for the script's."""
    frames = _C._dynamo.eval_frame
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if callees else action.DEFAULT)
    frames.set_code_exec_strategy(code, strategy)


def on_compiler_loaded(patches: Patches, action: Callable[[], None]) -> None:
    """Loading the compiler takes seconds, so wait until the script does."""
    if "torch._dynamo.eval_frame" in sys.modules:
        action()
        return
    waiting = Patches()

    def first_use(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if "torch._dynamo.eval_frame" in sys.modules and waiting.pending:
            waiting.undo()
            action()
        return result

    waiting.wrap(torch, "compile", first_use)
    patches.on_undo(waiting.undo)


def on_compile(patches: Patches, start: Callable[[], None], end: Callable[[], None]) -> None:
    handler = sys.modules["torch._dynamo.callback"].callback_handler
    for callbacks, action in ((handler.start_callbacks, start), (handler.end_callbacks, end)):
        callback = functools.partial(lambda action, *_: action(), action)
        callbacks.append(callback)
        patches.on_undo(functools.partial(_discard, callbacks, callback))


def _discard(items: list[Any], item: Any) -> None:
    if item in items:
        items.remove(item)


def keep_builtin(patches: Patches, name: str, wrapper: Callable[..., Any]) -> None:
    """Wrap `torch.NAME`, which `with torch.device(...)` and TorchScript know by identity."""
    from torch.jit import _builtins
    from torch.utils import _device

    _device._device_constructors()
    table = _builtins._get_builtin_table()  # type: ignore[no-untyped-call]
    op = table.get(id(getattr(torch, name)))
    patches.wrap(torch, name, wrapper)
    if op:
        key = id(getattr(torch, name))
        table[key] = op
        patches.on_undo(lambda: table.pop(key, None))


def forget_compiler_rules() -> None:
    """The compiler caches torch's functions by identity, our wrappers among them."""
    rules = sys.modules.get("torch._dynamo.trace_rules")
    if rules:
        rules.clear_lru_cache()


def on_transform(patches: Patches, enter: Callable[[], None], leave: Callable[[], None]) -> None:
    from torch._functorch import eager_transforms

    def calling(action: Callable[[], None], original: Callable[..., Any], *args: Any) -> Any:
        result = original(*args)
        action()
        return result

    for transform in ("grad", "jvp", "func"):
        for edge, action in (("increment", enter), ("decrement", leave)):
            name = f"_{transform}_{edge}_nesting"
            patches.wrap(eager_transforms, name, functools.partial(calling, action))


# Kernels

_KEY = "ADInplaceOrView"


class MutatingOp:
    """An aten op that writes to some of its arguments."""

    def __init__(self, qualified: str, schema: Any, has_kernel: bool) -> None:
        self.qualified = qualified
        self.name: str = schema.name.partition("::")[2]
        self.has_kernel = has_kernel
        self.targets: list[int | str] = []
        self.operands: list[int] = []
        for index, argument in enumerate(schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.targets.append(argument.name if argument.kwarg_only else index)
            elif not argument.kwarg_only and str(argument.type) in ("Tensor", "Optional[Tensor]"):
                self.operands.append(index)
        self.accepts_numbers: bool = _C._should_allow_numbers_as_tensors(self.name)
        self.call: Callable[..., Any] = (
            torch.library.get_kernel(qualified, _KEY).call_boxed if has_kernel else self._redispatch
        )

    @functools.cached_property
    def _overload(self) -> Any:
        return getattr(getattr(_aten, self.name), self.qualified.partition(".")[2] or "default")

    def _redispatch(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        with no_torch_function():
            return self._overload.redispatch(
                keys & _C._after_ADInplaceOrView_keyset, *args, **kwargs
            )

    def written(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        found = [args[at] if isinstance(at, int) else kwargs.get(at) for at in self.targets]
        groups = [each if isinstance(each, list) else [each] for each in found]
        return [tensor for group in groups for tensor in group if isinstance(tensor, Tensor)]

    def call_with_numbers(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A wrapped scalar reaches Python as a plain number, which a boxed call rejects."""
        with no_torch_function():
            if not (self.accepts_numbers and self.has_kernel):
                return self.call(keys, *self._with_tensors(args), **kwargs)
            with _C._AutoDispatchBelowADInplaceOrView():
                result = self._overload._op(*args, **kwargs)
            if not result.is_inference():
                _increment_version((result,))
            elif not torch.is_inference_mode_enabled():
                with torch.inference_mode():
                    stand_in = torch.empty(0, device="cpu")
                stand_in.zero_()  # raises what the kernel would have, in torch's own words
            return result

    def _with_tensors(self, args: Sequence[Any]) -> list[Any]:
        peer = next((arg for arg in args if isinstance(arg, Tensor)), None)
        filled = list(args)
        for index in self.operands:
            number = args[index] if index < len(args) else None
            if isinstance(number, (int, float, complex)):
                dtype = None if peer is None else torch.result_type(peer, number)
                if peer is not None and peer.dim() and peer.is_floating_point():
                    # A 0-d operand does not promote its peer, so it can keep its precision.
                    dtype = torch.float64 if dtype == peer.dtype else dtype
                with unseen():
                    filled[index] = torch.scalar_tensor(number, dtype=dtype, device="cpu")
        return filled


_increment_version = _C._increment_version


@functools.cache
def mutating_ops() -> tuple[list[MutatingOp], list[MutatingOp]]:
    """The ops that may be handed a wrapped scalar, and the others."""
    names = {name for name in _C._dispatch_get_all_op_names() if name.startswith("aten::")}
    with_kernel = set(_C._dispatch_get_registrations_for_dispatch_key(_KEY))
    scalar: list[MutatingOp] = []
    other: list[MutatingOp] = []
    for qualified in sorted(names):
        base, _, overload = qualified.partition(".")
        batched = base.startswith(("aten::_foreach_", "aten::_fused_")) and base.endswith("_")
        if qualified in with_kernel or batched:
            schema = _C._get_schema(base, overload)
            if schema.is_mutable:
                op = MutatingOp(qualified, schema, qualified in with_kernel)
                numbers = op.operands and (op.accepts_numbers or base + ".Scalar" in names)
                (scalar if numbers else other).append(op)
    return scalar, other


def override(kernels: Sequence[tuple[MutatingOp, Callable[..., Any]]]) -> Callable[[], None]:
    """Install the kernels, and return what removes them."""
    library = _C._dispatch_library("IMPL", "aten", "")
    for op, kernel in kernels:
        library.impl(op.qualified.partition("::")[2], _KEY, kernel, True)
    remove: Callable[[], None] = library.reset
    return remove


@contextlib.contextmanager
def native_stderr_muted() -> Iterator[None]:
    """The first override makes torch's C++ print a warning."""
    sys.stderr.flush()
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
