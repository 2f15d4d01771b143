"""Every in-place op in torch's own `op_db` does the same with and without the probe."""

import itertools
import warnings

import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.probe.watching import watching

SAMPLES_PER_OP = 5


@pytest.fixture(scope="module")
def calls():
    """Name, function, input, arguments and keywords."""
    from torch.testing._internal.common_methods_invocations import op_db

    found = []
    for op in op_db:
        for dtype in (torch.float32, torch.int64, torch.complex64) if op.inplace_variant else ():
            if op.supports_dtype(dtype, "cpu"):
                # Not `sample_inputs`, which spends minutes inspecting the stack.
                torch.manual_seed(0)
                every = op.sample_inputs_func(op, "cpu", dtype, False)
                samples = itertools.islice(every, SAMPLES_PER_OP)
                found += [(op.name, op.inplace_variant, s.input, s.args, s.kwargs) for s in samples]
    runnable = {op.name for op in op_db if op.inplace_variant and op.supported_dtypes("cpu")}
    assert {call[0] for call in found} == runnable
    return found


def with_scalar_operands(calls):
    seen = set()
    for name, function, tensor, args, kwargs in calls:
        key = name, tensor.dtype, tensor.dim() == 0
        if args and isinstance(args[0], torch.Tensor) and key not in seen:
            seen.add(key)
            for number in (2, 0.1, True, 1j):
                yield name, function, tensor, (number, *args[1:]), kwargs


def plainly(function, tensor, args, kwargs):
    function(tensor, *args, **kwargs)
    return tensor, tensor._version


def on_inference_tensor(function, tensor, args, kwargs):
    with torch.inference_mode():
        inside, outside = tensor.clone(), tensor.clone()
        function(inside, *args, **kwargs)
    try:
        function(outside, *args, **kwargs)
    except RuntimeError as error:
        return inside, (str(error), raw(outside))
    return inside, raw(outside)


def under_func_grad(function, tensor, args, kwargs):
    def loss(leaf):
        value = leaf.clone()
        function(value, *args, **kwargs)
        return value.sum()

    return torch.func.grad(loss)(tensor), None


def raw(tensor):
    flat = tensor.detach().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
    return tensor.shape, tensor.dtype, flat.view(torch.uint8).tolist() if flat.numel() else []


def outcome(way, call):
    name, function, *operands = call
    tensor, args, kwargs = tree_map_only(torch.Tensor, torch.clone, operands)
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result, more = way(function, tensor, args, kwargs)
        except Exception as error:
            return tensor, (type(error), str(error).partition("\n")[0])
    # What a resize adds is uninitialised.
    return tensor, (result.shape if name.startswith("resize") else raw(result), more)


@pytest.mark.parametrize("scalars", [False, True], ids=["samples", "scalar operands"])
@pytest.mark.parametrize("way", [plainly, on_inference_tensor, under_func_grad])
def test_same_bytes_versions_and_exceptions(calls, way, scalars):
    calls = list(with_scalar_operands(calls)) if scalars else calls
    if way is under_func_grad:
        calls = [call for call in calls if call[2].is_floating_point()]
    expected = [outcome(way, call)[1] for call in calls]
    differences, unattributed = [], []
    with watching() as (probe, _):
        for call, plain in zip(calls, expected, strict=True):
            tensor, watched = outcome(way, call)
            if watched != plain:
                differences.append((call[0], call[3], plain, watched))
            if way is plainly and tensor._version:
                writes = probe.recorder.memories.of(tensor).writes
                ours = [
                    w
                    for w in writes
                    if any(c is plainly.__code__ for c, _ in w.stack.all_entries())
                ]
                if not ours or ours[-1].version_after != tensor._version:
                    unattributed.append(call[0])
    assert differences == []
    assert unattributed == []
