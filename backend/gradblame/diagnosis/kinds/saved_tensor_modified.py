"""Torch's version error: a tensor was written between being saved and being needed."""

from gradblame.diagnosis import conflict
from gradblame.diagnosis.events import Stale
from gradblame.diagnosis.overlap import overlap
from gradblame.diagnosis.scene import Scene
from gradblame.report.finding import Evidence, Finding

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
    finding.evidence += _touched(scene, seen, finding)
    return finding


def _touched(scene: Scene, seen: Stale, finding: Finding) -> list[Evidence]:
    first, trace = finding.overlap, scene.trace
    if first is None or seen.write is None:
        return []
    count = f"{'' if first.exact else 'at most '}{first.touched} of {first.total}"
    history = trace.histories.get(seen.tensor.storage) if seen.tensor.storage is not None else None
    if not first.touched and history:
        later = [w for w in history.writes if seen.write.clock < w.clock < seen.clock]
        layout = trace.layout(seen.tensor.layout)
        overlaps = (overlap(layout, w, trace.layout(w.layout)) for w in later[:_MOST_LATER_WRITES])
        if any(each and each.touched for each in overlaps):
            count += ", but a later write reaches them"
    return [Evidence(label="Saved elements touched", value=count)]
