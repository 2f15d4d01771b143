"""What the two kinds of modified tensor have in common: the sites, the names and the cause."""

from gradblame.diagnosis.carrier import add_carrier
from gradblame.diagnosis.code import last_name
from gradblame.diagnosis.events import Conflict, Where
from gradblame.diagnosis.overlap import RESHAPES, overlap
from gradblame.diagnosis.scene import NEEDS_RERUN, NOT_YOURS, Scene, explain_missing, op_name
from gradblame.report.base import Frame, Site
from gradblame.report.finding import Cause, Finding, Kind, LibraryFault, Tensor


def start_finding(scene: Scene, seen: Conflict, kind: Kind) -> Finding:
    write, trace = seen.write, scene.trace
    written = Where(stack=write.stack, step=write.step, module=seen.write_module) if write else None
    finding = Finding(
        kind=kind,
        summary="",
        error=seen.error,
        node=seen.node,
        origin=scene.site(seen.saved, "saved"),
        culprit=scene.site(written, "modified"),
        needed=scene.site(seen.needed, "needed"),
        write_op=write.op if write else None,
        write_clock=write.clock if write else None,
    )
    layout = trace.layout(seen.tensor.layout)
    if write is not None:
        finding.overlap = overlap(layout, write, trace.layout(write.layout))
    finding.cause = _cause(seen, finding)
    finding.tensor = Tensor(
        name=_tensor_name(scene, seen, finding),
        layout=layout,
        storage=seen.tensor.storage,
        saved_version=seen.tensor.saved_version,
        current_version=seen.tensor.current_version,
    )
    if seen.role == "parameter" and finding.tensor.name:
        finding.parameters = [finding.tensor.name]
    finding.library = _library_fault(scene, finding)
    unseen = write is None or write.stack is None
    return explain_missing(
        finding,
        {
            "origin": NOT_YOURS
            if seen.saved
            else "The node was made before gradblame was watching.",
            "culprit": NEEDS_RERUN if unseen else NOT_YOURS,
            "needed": NOT_YOURS,
        },
    )


def tensor_phrase(finding: Finding) -> str:
    if finding.tensor and finding.tensor.name:
        return f"`{finding.tensor.name}`"
    slot_is_output = finding.node and finding.cause == "activation_overwritten"
    return "an intermediate result" if slot_is_output else "a tensor"


def saver_phrase(finding: Finding) -> str:
    if finding.origin and finding.origin.stack[-1].function == "checkpoint":
        return "`checkpoint`"
    name = finding.node.name if finding.node else None
    return f"`{op_name(name)}`" if name and name != "CopySlices" else "the forward pass"


def writer_phrase(scene: Scene, seen: Conflict, finding: Finding) -> str:
    culprit = finding.culprit
    if finding.library:
        return f"`{finding.library.name}`'s own code"
    if (
        culprit
        and culprit.module
        and any(frame.function == "forward" for frame in beneath(culprit))
    ):
        return f"The module `{culprit.module}`"
    op = seen.write and seen.write.op
    return scene.quote(culprit, f"`{op}`" if op else "Something")


def explain_cause(scene: Scene, seen: Conflict, finding: Finding) -> None:
    tensor, saver = tensor_phrase(finding), saver_phrase(finding)
    at_origin = scene.at(finding.origin)
    say, advise = finding.explanation.append, finding.advice.append
    match finding.cause:
        case "earlier_graph":
            assert seen.carrier is not None
            add_carrier(scene, finding, seen.carrier)
            finding.explanation.insert(
                1,
                f"That graph saved {tensor}{at_origin}, which has been updated since, as "
                "it should be.",
            )
        case "optimizer_step":
            say(
                f"The optimizer updates {tensor} in place. This loss was computed before "
                "that step, "
                "and its backward pass needs the weights as they were."
            )
            advise(
                "Move the optimizer step after the last backward call that needs these weights, or "
                "run the forward pass again after the step."
            )
        case "parameter_written":
            say(
                f"{tensor} is a parameter that {saver} saved{at_origin}, and it was "
                "written before backward."
            )
            advise(
                "Do the write after the backward call or before the forward pass, not between them."
            )
        case "other_slice":
            say(
                f"The write went to another part of {tensor}, and touched none of the "
                "elements that "
                f"{saver} saved. All views of a tensor share one version counter, so "
                "torch cannot tell."
            )
            advise(
                f"Give the saved slice its own memory with `.clone()`{at_origin}, or "
                "write to a copy."
            )
        case "buffer_reused":
            say(
                f"{saver} kept a reference to {tensor}{at_origin}, not a copy. It needs "
                "no gradient "
                "itself, but the gradients of the other inputs are computed from its values."
            )
            advise(f"Put the new values in a new tensor, or pass a `.clone()` of it{at_origin}.")
        case "activation_overwritten":
            which = "its own output" if (seen.slot or "").startswith("result") else "this input"
            reshaped = finding.write_op in RESHAPES
            effect = "changed its shape, which counts as a write" if reshaped else "overwrote it"
            say(f"The gradient of {saver} is computed from {which}, and the in-place op {effect}.")
            advise(_out_of_place(scene, finding))
    if fault := finding.library:
        release = " ".join(filter(None, [fault.name, fault.version]))
        say(
            f"The save and the write both happen inside one call to {release}: the "
            f"write is at {fault.file}:{fault.line}."
        )
        finding.advice[:] = [
            f"The fault is in {fault.name}, not in your code, so there is no patch. Try its latest "
            "release, or report it with this file and line."
        ]


def _out_of_place(scene: Scene, finding: Finding) -> str:
    culprit, op = finding.culprit, finding.write_op or ""
    if culprit and any(frame.function == "forward" for frame in beneath(culprit)):
        return f"Build `{culprit.module}` without `inplace=True`."
    quoted = scene.quote(culprit, "")
    if "inplace=" in quoted:
        return "Remove `inplace=True`."
    if op.endswith("_") and f".{op}(" in quoted and op not in ("copy_", "fill_", "zero_"):
        return f"Use `{op[:-1]}`, which returns a new tensor, in place of `{op}`."
    if op in ("add_", "sub_", "mul_", "div_", "pow_") and "]" not in quoted.partition("=")[0]:
        return "Write it as `x = x + y` rather than `x += y`, which makes a new tensor."
    return f"Write into a `.clone()` of {tensor_phrase(finding)}, and use the clone from there on."


def _cause(seen: Conflict, finding: Finding) -> Cause | None:
    if seen.carrier:
        return "earlier_graph"
    if seen.write is None:
        return None
    if seen.write.optimizer:
        return "optimizer_step"
    if finding.overlap and not finding.overlap.touched and seen.write.op not in RESHAPES:
        return "other_slice"
    causes: dict[str, Cause] = {"parameter": "parameter_written", "buffer": "buffer_reused"}
    return causes.get(seen.role, "activation_overwritten")


def _tensor_name(scene: Scene, seen: Conflict, finding: Finding) -> str | None:
    """A parameter goes by its path. Anything else reads best as the culprit's line calls it."""
    found, culprit, origin = seen.tensor.name, finding.culprit, finding.origin
    written = scene.code(culprit).written(culprit) if culprit else None
    if culprit and sum(frame.function == "forward" for frame in beneath(culprit)) == 1:
        written = scene.code(culprit).only_argument(culprit)  # as in `self.relu(x)`
    if found and (
        not written
        or seen.role == "parameter"
        or finding.cause == "other_slice"
        or last_name(found) == last_name(written)
    ):
        return found
    is_output = origin and (seen.slot or "").startswith("result") and not beneath(origin)
    return written or (scene.code(origin).assigned(origin) if origin and is_output else None)


def beneath(site: Site) -> list[Frame]:
    """The library frames under the user's line."""
    own = [index for index, frame in enumerate(site.stack) if frame.library is None]
    return site.stack[own[-1] + 1 :] if own else []


def _library_fault(scene: Scene, finding: Finding) -> LibraryFault | None:
    """One call into a library both saved the tensor and wrote to it."""
    origin, culprit = finding.origin, finding.culprit
    if not origin or not culprit or finding.cause == "earlier_graph":
        return None
    if (origin.file, origin.line, origin.span) != (culprit.file, culprit.line, culprit.span):
        return None
    saving, writing = beneath(origin), beneath(culprit)
    pairs = enumerate(zip(saving, writing, strict=False))
    parting = next(
        (i for i, (a, b) in pairs if (a.file, a.line) != (b.file, b.line)), len(writing) - 1
    )
    frame = next(
        (f for f in writing[max(parting, 0) :] if f.library not in ("torch", "python")), None
    )
    if frame is None or frame.library is None:
        return None
    version = scene.trace.libraries.get(frame.library)
    return LibraryFault(name=frame.library, version=version, file=frame.file, line=frame.line)
