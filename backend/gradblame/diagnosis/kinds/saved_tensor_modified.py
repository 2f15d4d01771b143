"""Torch's version error: a tensor was written between being saved and being needed."""

from gradblame.diagnosis import conflict
from gradblame.diagnosis.events import Stale
from gradblame.diagnosis.overlap import overlap
from gradblame.diagnosis.scene import Scene
from gradblame.report.finding import Finding

_MOST_LATER_WRITES = 64


def diagnose(scene: Scene, seen: Stale) -> Finding:
    finding = conflict.start_finding(scene, seen, "saved_tensor_modified")
    conflict.explain_cause(scene, seen, finding)
    tensor, saver = conflict.tensor_phrase(finding), conflict.saver_phrase(finding)
    writer = conflict.writer_phrase(scene, seen, finding)
    saved, current = seen.tensor.saved_version, seen.tensor.current_version

    if finding.cause == "earlier_graph":
        carrier = f"`{finding.carrier_name}`" if finding.carrier_name else "A tensor"
        finding.summary = (
            f"{carrier} keeps an earlier step's graph attached, and {writer} has since changed "
            f"{tensor}, which that graph saved."
        )
    elif finding.cause == "other_slice":
        finding.summary = f"{writer} wrote to {tensor} after {saver} had saved another slice of it."
    else:
        finding.summary = f"{writer} changed {tensor} after {saver} had saved it for backward."

    if finding.origin:
        finding.origin.label = f"{saver} saves {tensor} at version {saved}"
    if finding.culprit and seen.write:
        versions = f"version {seen.write.version_before} → {seen.write.version_after}"
        finding.culprit.label = f"`{seen.write.op}` writes to it: {versions}"
    if finding.needed:
        node = f"`{seen.node.name}`" if seen.node else "backward"
        finding.needed.label = f"{node} needs version {saved}, and finds {current}"
    if seen.error is None:
        finding.explanation.append(
            "Torch stopped at another fault first. This one would come next."
        )
    finding.count = seen.nodes
    if finding.cause == "other_slice" and _later_write_touches(scene, seen):
        finding.explanation.append("A later write does reach the saved elements.")
    return finding


def _later_write_touches(scene: Scene, seen: Stale) -> bool:
    trace = scene.trace
    history = trace.histories.get(seen.tensor.storage) if seen.tensor.storage is not None else None
    if history is None or seen.write is None:
        return False
    later = [write for write in history.writes if seen.write.clock < write.clock < seen.clock]
    layout = trace.layout(seen.tensor.layout)
    overlaps = (overlap(layout, w, trace.layout(w.layout)) for w in later[:_MOST_LATER_WRITES])
    return any(each and each.touched for each in overlaps)
