"""A node ran on a saved value that had changed, and torch raised nothing."""

import math

from gradblame.diagnosis import conflict
from gradblame.diagnosis.events import Silent
from gradblame.diagnosis.scene import Scene
from gradblame.report.finding import Evidence, Finding

_WHY_UNNOTICED = {
    "alias": "The write went through an alias with a version counter of its own, as `.data` makes.",
    "data_assignment": "Assigning to `.data` swaps a tensor's memory and leaves its version alone.",
    "unversioned_op": "`{op}` writes to memory without raising the version.",
    "foreign": "The memory is shared with NumPy, or other code whose writes torch never sees.",
    "hooks": (
        "Torch checks no versions for tensors saved under saved-tensor hooks, which `save_on_cpu` "
        "and non-reentrant checkpoints use."
    ),
    "context": "The tensor is kept as an attribute of `ctx`, not by `save_for_backward`.",
}


def diagnose(scene: Scene, seen: Silent) -> Finding:
    finding = conflict.start_finding(scene, seen, "silent_mutation")
    tensor, saver = conflict.tensor_phrase(finding), conflict.saver_phrase(finding)
    writer = conflict.writer_phrase(scene, seen, finding)
    why = _WHY_UNNOTICED[seen.escape].format(op=finding.write_op)
    finding.summary = (
        f"{writer} changed {tensor} after {saver} had saved it, so the gradients are wrong, "
        "and torch raises nothing."
    )
    conflict.explain_cause(scene, seen, finding)
    finding.explanation.append(why)
    if seen.escape == "foreign" and not finding.library:
        finding.advice[:] = [
            "Give the tensor memory of its own: `.copy()` the array, or `.clone()` the tensor."
        ]
    if finding.origin:
        finding.origin.label = f"{saver} saves {tensor}"
    if finding.culprit:
        finding.culprit.label = "its values change here, and torch does not notice"
    if finding.needed:
        finding.needed.label = "backward uses the changed values"
    layout = finding.tensor and finding.tensor.layout
    total = f" of {math.prod(layout.shape)}" if layout else ""
    finding.evidence += [
        Evidence(label="Saved elements changed", value=f"{seen.changed}{total}"),
        Evidence(label="Largest change", value=f"{seen.largest_change:.3g}"),
    ]
    return finding
