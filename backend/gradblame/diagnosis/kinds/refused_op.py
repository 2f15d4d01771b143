"""The three kinds in which torch refuses an op in the forward pass."""

from gradblame.diagnosis.events import Refusal, Where
from gradblame.diagnosis.scene import NEEDS_RERUN, NOT_YOURS, Scene, explain_missing
from gradblame.report.finding import Finding, Tensor

_VIEW_REASONS = {
    "multiple views": (
        "It is one of several views that a single op returned, as `chunk`, `split` and `unbind` do."
    ),
    "no_grad": "It was made under `no_grad`, and written to with gradients on.",
    "inference mode": "It was made in inference mode, and written to outside it.",
    "BackwardHookFunction": (
        "A module with a full backward hook passes on its inputs and outputs as views."
    ),
    "custom Function": "A custom `Function` returned it as a view of its input.",
}


def diagnose(scene: Scene, seen: Refusal) -> Finding:
    finding = Finding(kind=seen.kind, summary="", error=seen.error)
    at = scene.site(seen.at)
    writes_there = not seen.after_write and "cannot be saved" not in (seen.error or "")
    name = (scene.code(at).written(at) if at and writes_there else None) or seen.name
    if seen.kind == "leaf_modified":
        name = seen.name or name
    finding.tensor = Tensor(name=name, layout=scene.trace.layout(seen.layout))
    if seen.kind == "leaf_modified":
        _leaf(scene, seen, finding, f"`{name}`" if name else "a tensor")
    elif seen.kind == "view_modified":
        _view(scene, seen, finding, f"`{name}`" if name else "a tensor")
    else:
        _inference(scene, seen, finding, f"`{name}`" if name else "a tensor", writes_there)
    unseen = "The rerun did not see it being made." if seen.traced else NEEDS_RERUN
    made = NOT_YOURS if seen.made else unseen
    if seen.kind == "inference_tensor":
        return explain_missing(finding, {"origin": NOT_YOURS, "culprit": made})
    return explain_missing(
        finding, {"origin": made, "culprit": unseen if seen.after_write else NOT_YOURS}
    )


def _leaf(scene: Scene, seen: Refusal, finding: Finding, tensor: str) -> None:
    finding.origin = scene.site(seen.made, "made", f"{tensor} is a leaf that requires a gradient")
    finding.culprit = scene.site(
        seen.at, "modified", "written in place while autograd is recording"
    )
    writer = scene.quote(finding.culprit, "An op")
    finding.summary = f"{writer} writes in place to {tensor}, a leaf that requires a gradient."
    finding.explanation.append(
        "A leaf is where gradients are collected. Recording a write to it would turn it into the "
        "result of an op, with nowhere left to put its gradient."
    )
    finding.advice += [
        "To update or initialise it, put the write under `with torch.no_grad():`.",
        "If the write is part of the computation, do it on a `.clone()`. Rebinding, as in "
        "`w = w - lr * w.grad`, makes a tensor that is no longer a leaf and gets no `.grad`.",
    ]


def _view(scene: Scene, seen: Refusal, finding: Finding, tensor: str) -> None:
    finding.origin = scene.site(seen.made, "made", "the view is made here")
    if seen.after_write:
        written = Where(stack=seen.write.stack, step=seen.write.step) if seen.write else None
        finding.culprit = scene.site(written, "modified", "its base is written in place")
        finding.needed = scene.site(seen.at, "used", "the view is used here")
        writer = scene.quote(finding.culprit, "An in-place op")
        finding.summary = (
            f"{writer} wrote to the base of a view whose history torch cannot rewrite."
        )
    else:
        finding.culprit = scene.site(seen.at, "modified", "written in place")
        writer = scene.quote(finding.culprit, "An op")
        finding.summary = (
            f"{writer} writes in place to {tensor}, a view whose history torch cannot rewrite."
        )
    reason = next((why for sign, why in _VIEW_REASONS.items() if sign in (seen.error or "")), "")
    finding.explanation.append(
        f"{reason} A write to a view has to be spliced into its base's history, "
        "and for such a view "
        "torch has no way to do that.".strip()
    )
    finding.advice.append(
        "Use the out-of-place form of the op, or `.clone()` the view where it is made."
    )


def _inference(scene: Scene, seen: Refusal, finding: Finding, tensor: str, written: bool) -> None:
    action = "write to" if written else "save"
    finding.origin = scene.site(seen.at, "refused", f"this op has to {action} it")
    finding.culprit = scene.site(seen.made, "made", "made under `inference_mode`, and kept")
    op = scene.quote(finding.origin, "An op")
    finding.summary = f"{op} has to {action} {tensor} that was made in inference mode."
    if finding.tensor and finding.tensor.name:
        finding.summary = finding.summary.replace(" that was", ", which was")
    finding.explanation.append(
        "A tensor made under `torch.inference_mode()` has no version counter, so "
        "autograd can never "
        "use it. This one outlived that block, as a cache filled during evaluation does."
    )
    finding.advice.append(
        "Use `torch.no_grad()` for that block, or `.clone()` the tensor outside "
        "it. `.detach()` is not enough."
    )
