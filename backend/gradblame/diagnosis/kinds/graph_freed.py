"""Backward came to a node that an earlier backward call had already freed."""

from gradblame.diagnosis.carrier import add_carrier
from gradblame.diagnosis.events import Freed
from gradblame.diagnosis.scene import NEEDS_RERUN, NOT_YOURS, Scene, explain_missing
from gradblame.report.base import Site
from gradblame.report.finding import Finding


def diagnose(scene: Scene, seen: Freed) -> Finding:
    node = f"`{seen.node.name}`" if seen.node else "a node"
    suspects = [
        scene.site(each, "freed", "this backward call frees them") for each in seen.suspects
    ]
    lines = {(site.file, site.line) if site else None for site in suspects}
    culprit = suspects[0] if len(lines) == 1 else None
    if culprit and seen.saved and (culprit.step or 0) > (seen.saved.step or 0):
        culprit.step = None  # the line is certain, but not which of its calls
    finding = Finding(
        kind="graph_freed",
        cause="earlier_graph" if seen.carrier else "shared_graph",
        summary="",
        error=seen.error,
        node=seen.node,
        origin=scene.site(seen.saved, "saved", f"{node} saves tensors for backward"),
        culprit=culprit,
        needed=scene.site(seen.needed, "needed", "this backward call needs them again"),
    )
    earlier = scene.quote(culprit, "an earlier backward call")
    if seen.carrier:
        add_carrier(scene, finding, seen.carrier)
        carrier = f"`{finding.carrier_name}`" if finding.carrier_name else "A tensor"
        finding.summary = (
            f"{carrier} keeps an earlier step's graph attached, which {earlier} has already freed."
        )
        finding.explanation.append(
            "Do not add `retain_graph=True`, as torch suggests: the graph would grow with every "
            "step, and the optimizer's next update would make it stale."
        )
    else:
        later = scene.quote(finding.needed, "Backward")
        earlier = "its own earlier call" if earlier == later else earlier
        finding.summary = f"{later} needs part of the graph that {earlier} has already freed."
        finding.explanation.append(
            f"Both calls run through the graph built{scene.at(finding.origin) or ' earlier'}, and "
            "backward frees each node's saved tensors as it passes."
        )
        finding.advice.append(_advice(culprit))
    return explain_missing(
        finding, {"origin": NOT_YOURS, "culprit": NEEDS_RERUN if len(lines) > 1 else NOT_YOURS}
    )


def _advice(culprit: Site | None) -> str:
    if culprit and any(f.library == "torch" and f.function == "grad" for f in culprit.stack):
        return (
            "If the result of `autograd.grad` enters the loss, pass "
            "`create_graph=True`: that keeps "
            "the graph, and lets the term train the model. Otherwise pass `retain_graph=True`."
        )
    return (
        "If the second loss should not train the shared part, detach its input. If it should, add "
        "the losses and call backward once."
    )
