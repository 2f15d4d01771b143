"""The path from the loss to a parameter or an input is cut."""

from gradblame.diagnosis.events import Cut
from gradblame.diagnosis.scene import NEEDS_RERUN, NOT_YOURS, Scene, explain_missing, listing
from gradblame.report.base import Notice
from gradblame.report.finding import Evidence, Finding

_OUT_OF_TORCH = (
    "`{op}` takes the value out of torch, and whatever is computed from it has no graph.",
    "Keep the value a tensor, and use torch's own ops on it.",
)
_REWRAPPED = (
    "`{op}` makes a new tensor with the same values and no history.",
    "Use the tensor as it is, or combine tensors with `torch.stack` or `torch.cat`.",
)
_DETACHED = (
    "`{op}` keeps the values and drops the graph.",
    "Remove it, or take the parameters out of the optimizer.",
)
_NOT_RECORDED = ("Nothing is recorded under `{op}`.", "Move the computation out from under it.")
_HOW = {
    **dict.fromkeys(
        ("item", "tolist", "numpy", "__float__", "__int__", "__array__"), _OUT_OF_TORCH
    ),
    **dict.fromkeys(("tensor", "new_tensor", "Parameter"), _REWRAPPED),
    **dict.fromkeys(("detach", "detach_", "data"), _DETACHED),
    **dict.fromkeys(("no_grad", "inference_mode"), _NOT_RECORDED),
    "grad": (
        "The result of `autograd.grad` has no graph of its own unless it is asked for one.",
        "Pass `create_graph=True`.",
    ),
    "apply": (
        "A custom `Function`, which a reentrant checkpoint is too, runs without a graph, and is "
        "connected only through those of its tensor arguments that require a gradient.",
        "For a checkpoint, pass `use_reentrant=False`. Otherwise pass the parameters as arguments.",
    ),
    "backward": (
        "This custom `Function` gives no gradient for it.",
        "Pass the parameter as an argument, and return its gradient from `backward`.",
    ),
    "requires_grad": (
        "This freezes it, and nothing else requires a gradient.",
        "Unfreeze what should learn.",
    ),
}
_NO_DERIVATIVE = (
    "`{op}` has no derivative: its result carries no graph.",
    "Use a differentiable form in the loss, such as probabilities in place of a hard choice.",
)


def diagnose(scene: Scene, seen: Cut) -> Finding | Notice | None:
    names = listing(seen.parameters)
    if not seen.used:
        message = (
            f"The optimizer holds {names}, which never got a gradient. `--rerun` "
            "would tell whether "
            "a forward pass uses them."
        )
        return None if seen.traced else Notice(code="no_gradient", message=message)
    cuts = [
        (site, cut.op)
        for cut in seen.cuts
        if (site := scene.site(cut.at, "cut", "the graph ends here"))
    ]
    label = (
        "the loss is not connected to it" if seen.error else "no gradient reaches them from here"
    )
    finding = Finding(
        kind="graph_cut",
        summary="",
        error=seen.error,
        culprit=cuts[0][0] if cuts else None,
        needed=scene.site(seen.needed, "needed", label),
        parameters=seen.parameters,
    )
    plural = len(seen.parameters) > 1
    harm = f"{names} never {'learn' if plural else 'learns'}"
    if seen.error:
        harm = f"no gradient can reach {names or 'anything'}"
    if cuts:
        why, advice = _HOW.get(cuts[0][1], _NO_DERIVATIVE)
        finding.summary = f"{scene.quote(cuts[0][0], '')} cuts the graph, so {harm}."
        finding.explanation.append(why.format(op=cuts[0][1]))
        finding.advice.append(advice)
        others = dict.fromkeys(scene.place(site) for site, _ in cuts[1:])
        others.pop(scene.place(cuts[0][0]), None)
        if others:
            finding.evidence.append(
                Evidence(label="Other paths are cut at", value=", ".join(others))
            )
    elif seen.error:
        finding.summary = f"The loss is cut off from the graph, so {harm}."
    else:
        finding.summary = (
            f"{harm}: the forward pass uses {'them' if plural else 'it'}, but no gradient arrives."
        )
    if seen.error:
        finding.advice.append(
            "`requires_grad_()` on the loss, or `allow_unused=True`, only silences the error: the "
            "gradient stays missing."
        )
    else:
        finding.explanation.append(
            "Torch raises nothing, because other tensors in the loss do get gradients."
        )
    untraced = "No line cuts the path: what is computed from it never enters the loss."
    why = NOT_YOURS if seen.cuts else untraced if seen.traced else NEEDS_RERUN
    return explain_missing(finding, {"culprit": why})
