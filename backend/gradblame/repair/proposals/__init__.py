"""The candidate patches for a finding, best first. Only a trial says whether one is any good."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import libcst as cst

from gradblame.repair.editing import Unsuitable, Workspace
from gradblame.repair.proposals import (
    carriers,
    cuts,
    graphs,
    kept,
    leaves,
    numerics,
    order,
    weights,
    writes,
)
from gradblame.repair.proposals.base import Context, Proposal, Rule
from gradblame.report.finding import Finding
from gradblame.report.model import Report

_OUT_OF_PLACE: list[Rule] = [writes.out_of_place, writes.inplace_flag]
_CLONE_FIRST: list[Rule] = [writes.clone_saved, *_OUT_OF_PLACE, writes.clone_before_write]
BY_CAUSE: dict[str | None, list[Rule]] = {
    "earlier_graph": [
        kept.drop_cache_decorator,
        kept.empty_cache,
        kept.compute_on_each_use,
        carriers.compute_each_step,
        carriers.reset,
        carriers.clear,
        carriers.detach,
        kept.detach_where_made,
        weights.call_with_clones,
    ],
    "optimizer_step": [
        order.write_after_backward,
        order.forward_after_write,
        weights.call_with_clones,
    ],
    "parameter_written": [
        order.write_after_backward,
        writes.clone_saved,
        order.forward_after_write,
        weights.call_with_clones,
    ],
    "other_slice": _CLONE_FIRST,
    "buffer_reused": [*_CLONE_FIRST, order.write_after_backward],
}
BY_KIND: dict[str, list[Rule]] = {
    "graph_freed": [graphs.keep_shared_graph],
    "leaf_modified": [leaves.leaf_write],
    "view_modified": [*_OUT_OF_PLACE, writes.clone_before_write, writes.clone_view],
    "nan_gradient": [numerics.keep_off_the_pole, numerics.pad_denominator],
    "graph_cut": [
        cuts.detach_for_first_loss,
        cuts.keep_graph,
        cuts.stack_the_list,
        cuts.record_block,
        cuts.non_reentrant,
        cuts.reparameterize,
        cuts.torch_for_math,
    ],
    "inference_tensor": [graphs.no_grad_for_inference_mode],
    "checkpoint_mismatch": [graphs.without_checkpoint],
    "graph_growth": [graphs.store_detached, graphs.pass_detached],
}
_OVERWRITTEN: list[Rule] = [
    *_OUT_OF_PLACE,
    writes.clone_saved,
    writes.rebind_item,
    writes.clone_before_write,
]


def propose(
    report: Report, finding: Finding, files: Mapping[str, bytes]
) -> Iterator[tuple[Proposal, dict[str, bytes]]]:
    """Each proposal, with the files that it changes."""
    context = Context(report, finding, Workspace(files))
    for rule in _rules(finding):
        with contextlib.suppress(Unsuitable, cst.CSTValidationError, RecursionError):
            for proposal in rule(context):
                if changed := context.code.apply(proposal.edit):
                    yield proposal, changed


def _rules(finding: Finding) -> Sequence[Rule]:
    if finding.library:
        return []
    # A closure runs inside the optimizer's step, so its own writes look like the optimizer's.
    frames = finding.needed.stack if finding.needed else []
    if finding.cause == "optimizer_step" and any(f.file.startswith("torch/optim/") for f in frames):
        return _OVERWRITTEN
    return BY_CAUSE.get(finding.cause) or BY_KIND.get(finding.kind, _OVERWRITTEN)
