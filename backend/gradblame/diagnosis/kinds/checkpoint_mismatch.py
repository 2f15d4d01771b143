"""A checkpointed function did something else when backward ran it again."""

from gradblame.diagnosis.events import CheckpointMismatch
from gradblame.diagnosis.scene import NEEDS_RERUN, NOT_YOURS, Scene, explain_missing
from gradblame.report.finding import Evidence, Finding


def diagnose(scene: Scene, seen: CheckpointMismatch) -> Finding:
    label = "changes what the checkpointed function sees"
    sites = [scene.site(change.at, "modified", label) for change in seen.changes or ()]
    changes = list({(site.file, site.line): site for site in sites if site}.values())
    finding = Finding(
        kind="checkpoint_mismatch",
        summary="A checkpointed function did not repeat its forward pass when it was recomputed.",
        error=seen.error,
        node=seen.node,
        origin=scene.site(seen.at, "differs", "the first op that differs on recomputation"),
        culprit=changes[0] if len(changes) == 1 else None,
        needed=scene.site(seen.needed, "needed", "backward runs the function again"),
        explanation=[
            "A checkpoint saves nothing, and calls the function again during backward. That works "
            "only if the function sees the same state both times."
        ],
        advice=[
            "Keep caches, counters and random choices outside the checkpointed function, and pass "
            'in their values. `determinism_check="none"` only hides the difference.'
        ],
        evidence=[
            Evidence(label="Saved in the forward pass", value=seen.forward or "nothing more"),
            Evidence(label="Saved on recomputation", value=seen.recomputed or "nothing more"),
        ],
    )
    if finding.culprit:
        finding.summary = (
            f"{scene.quote(finding.culprit, '')} changed state that a checkpointed function reads, "
            "so its recomputation differs."
        )
    if seen.changes is None:
        why = NEEDS_RERUN
    elif changes:
        why = f"Several lines change what it reads: {', '.join(map(scene.place, changes))}."
    else:
        why = "None of your lines changed its arguments, attributes or variables in between."
    return explain_missing(finding, {"origin": NOT_YOURS, "culprit": why})
