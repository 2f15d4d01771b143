"""A NaN or infinite gradient reached a leaf."""

from gradblame.diagnosis.events import NonFinite
from gradblame.diagnosis.scene import (
    NEEDS_RERUN,
    NOT_YOURS,
    Scene,
    explain_missing,
    listing,
    op_name,
)
from gradblame.report.finding import Evidence, Finding

_POLES = {
    ("sqrt", "rsqrt", "pow", "std", "linalg_vector_norm", "norm"): "at zero",
    ("log", "log2", "log10", "log1p", "xlogy", "div", "reciprocal", "atan2"): "at zero",
    ("acos", "asin", "atanh", "acosh"): "at 1 and -1",
}
_NO_MAKER = (
    "No op's backward turned finite gradients into this. It came from a hook, from the gradient "
    "passed to backward, from a sum that overflowed, or was in `.grad` already."
)


def diagnose(scene: Scene, seen: NonFinite) -> Finding:
    op = op_name(seen.node.name) if seen.node else None
    value = {"nan": "NaN", None: "NaN"}.get(seen.value, seen.value)
    label = f"the backward of `{op}` gives {value}"
    leaves = listing(seen.leaves)
    finding = Finding(
        kind="nan_gradient",
        summary=f"The gradient of {leaves} is NaN or infinite after this backward call.",
        error=seen.error,
        node=seen.node,
        origin=scene.site(seen.at, "computed", f"`{op}` runs here"),
        culprit=scene.site(seen.at, "non-finite", label),
        needed=scene.site(
            seen.needed, "reached", f"it reaches {leaves}" if leaves else "torch stops here"
        ),
        parameters=seen.leaves,
    )
    if op:
        reaches = f", which reaches {leaves}" if leaves else ""
        finding.summary = (
            f"The backward of {scene.quote(finding.culprit, f'`{op}`')} gives {value}{reaches}."
        )
        _explain(seen, finding, op)
    if seen.value:
        bad = f"{seen.bad_elements} of {seen.elements}, the first at {seen.index}"
        finding.evidence.append(Evidence(label="Non-finite elements", value=bad))
        names = {"self": "input", "result": "output"}
        finding.evidence += [
            Evidence(label=f"The op's {names.get(slot, slot)} there", value=number)
            for slot, number in seen.inputs.items()
        ]
    why = NOT_YOURS if seen.node else _NO_MAKER if seen.traced else NEEDS_RERUN
    return explain_missing(finding, {"origin": why, "culprit": why})


def _explain(seen: NonFinite, finding: Finding, op: str) -> None:
    pole = next((where for ops, where in _POLES.items() if op in ops), None)
    masked = seen.inputs.get("incoming gradient") == "0"
    if seen.forward_was_bad:
        finding.explanation.append(
            f"What `{op}` saved in the forward pass was already NaN or infinite. The "
            "cause is in its "
            "input: the data, an overflow, or an op outside its domain."
        )
        finding.advice.append("Check the values that go into this line with `torch.isfinite`.")
    else:
        slope = f"The slope of `{op}` is infinite {pole}. " if pole else ""
        finding.explanation.append(
            f"{slope}Its incoming gradient and its saved values were finite, so the "
            "fault starts here."
        )
        finding.advice.append(
            f"Keep the input of `{op}` away from that point, with a clamp or an epsilon that the "
            "dtype can represent. It has to go before the op, not after."
        )
    if masked:
        finding.explanation.append(
            "The element is masked out later, but that only multiplies its gradient by zero, and "
            "zero times infinity is NaN."
        )
