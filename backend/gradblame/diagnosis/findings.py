"""Turns a trace's observations into findings: one for each cause, in the order of the contract."""

from collections.abc import Callable, Hashable
from typing import Any

from gradblame.diagnosis import events
from gradblame.diagnosis.conflict import beneath
from gradblame.diagnosis.kinds import (
    checkpoint_mismatch,
    graph_cut,
    graph_freed,
    graph_growth,
    nan_gradient,
    refused_op,
    saved_tensor_modified,
    silent_mutation,
)
from gradblame.diagnosis.scene import Scene, sentence
from gradblame.report.base import Notice
from gradblame.report.finding import Evidence, Finding

_DIAGNOSES: dict[type, Callable[[Scene, Any], Finding | Notice | None]] = {
    events.Stale: saved_tensor_modified.diagnose,
    events.Silent: silent_mutation.diagnose,
    events.Freed: graph_freed.diagnose,
    events.Refusal: refused_op.diagnose,
    events.NonFinite: nan_gradient.diagnose,
    events.Cut: graph_cut.diagnose,
    events.CheckpointMismatch: checkpoint_mismatch.diagnose,
    events.Growth: graph_growth.diagnose,
}
_ALSO_SAVED = "Also spoils what was saved at"


def find(scene: Scene) -> tuple[list[Finding], list[Notice]]:
    trace = scene.trace
    counts = [*trace.totals.counts, *[1] * len(trace.observations)]
    findings: dict[Hashable, Finding] = {}
    notices = []
    for seen, count in sorted(zip(trace.observations, counts, strict=False), key=_precedence):
        result = _DIAGNOSES[type(seen)](scene, seen)
        if isinstance(result, Notice):
            notices.append(result)
        elif result is not None:
            result.count *= max(count, 1)
            result.summary = sentence(result.summary)
            result.explanation = [sentence(each) for each in result.explanation]
            first = findings.setdefault(_cause_key(result, seen), result)
            if first is not result:
                _absorb(scene, first, result)
    return list(findings.values()), notices


def _precedence(pair: tuple[events.Observation, int]) -> tuple[bool, bool, int]:
    """What torch raised, then what it would raise next, then the silent faults as they came."""
    seen = pair[0]
    return seen.error is None, not isinstance(seen, events.Stale) and seen.error is None, seen.clock


def _cause_key(finding: Finding, seen: events.Observation) -> Hashable:
    site = finding.culprit or finding.origin
    if site is None or (finding.culprit is None and not isinstance(seen, events.Conflict)):
        return id(finding)
    place = finding.kind, site.file, site.line, site.span and site.span.column
    if isinstance(seen, events.Conflict) and seen.write and seen.write.optimizer:
        # A helper may step several optimizers from one line.
        return place, tuple((frame.file, frame.line) for frame in site.stack if not frame.library)
    # One line can call several modules, as a `Sequential` does.
    modules = [(frame.file, frame.line) for frame in beneath(site) if frame.function == "forward"]
    return place, tuple(modules[-1:])


def _absorb(scene: Scene, first: Finding, repeat: Finding) -> None:
    first.count += repeat.count
    first.parameters = list(dict.fromkeys([*first.parameters, *repeat.parameters]))
    if first.origin and repeat.origin and scene.place(first.origin) != scene.place(repeat.origin):
        also = Evidence(label=_ALSO_SAVED, value=scene.place(repeat.origin))
        if also not in first.evidence:
            first.evidence.append(also)
