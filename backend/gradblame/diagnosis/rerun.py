"""Decides what a second execution should watch, and takes over what it found."""

from typing import Any

from gradblame.diagnosis import events
from gradblame.diagnosis.diagnose import outcome_of
from gradblame.diagnosis.scene import NEEDS_RERUN
from gradblame.diagnosis.trace import Trace
from gradblame.report.finding import Finding, NodeRef
from gradblame.report.model import Report

_NOT_REPEATED = "The rerun did not pin this down. The script may not behave the same way twice."
_STEPS_AFTER_FIRST_USE = 8


def plan_rerun(trace: Trace) -> dict[str, Any]:
    """The probe's instruments for the rerun. Empty if every line is known already."""
    plan: dict[str, Any] = {}
    steps = []
    for seen in trace.observations:
        step = (seen.needed.step if seen.needed else None) or trace.totals.steps + 1
        wanted = _instruments(seen, step)
        if isinstance(seen, events.Cut) and seen.ordinals:
            step = seen.used_in + _STEPS_AFTER_FIRST_USE
        steps += [step] if wanted else []
        for name, value in wanted.items():
            plan[name] = plan.get(name, []) + value if isinstance(value, list) else value
    return {**plan, "last_step": max(steps)} if plan else {}


def _instruments(seen: events.Observation, step: int) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    if (
        isinstance(seen, (events.Conflict, events.Freed))
        and seen.carrier
        and not seen.carrier.names
    ):
        wanted["carrier_steps"] = [step]
    match seen:
        case events.Stale(write=None) | events.Refusal():
            wanted["lineage"] = True
        case events.Silent(escape="foreign"):
            wanted["numpy_lines"] = True
        case events.Freed() if len({each.stack for each in seen.suspects}) > 1:
            wanted["every_backward"] = True
        case events.NonFinite(traced=False):
            wanted["nonfinite_steps"] = [step]
        case events.Cut():
            wanted.update(lineage=True, cuts=True, starved=seen.ordinals)
        case events.CheckpointMismatch():
            # A step begins with its first node, which may be inside the checkpoint.
            step = seen.at.step or step
            wanted["checkpoint_steps"] = [step - 1, step]
    return wanted


def merge_rerun(first: Report, second: Report, trace: Trace) -> Report:
    """`first`, with each open finding replaced by the rerun's account of the same symptom."""
    traced_cuts = any(
        isinstance(seen, events.Cut) and not seen.error for seen in trace.observations
    )
    findings = []
    for finding in first.findings:
        if _is_starvation(finding) and traced_cuts:
            findings += [
                each for each in second.findings if _is_starvation(each) and each not in findings
            ]
        else:
            findings.append(_improved(finding, first, second) if _is_open(finding) else finding)
    if traced_cuts:
        findings += [
            each for each in second.findings if _is_starvation(each) and each not in findings
        ]
    # A rerun can show that two symptoms have one cause.
    unique: dict[Any, Finding] = {}
    for finding in findings:
        site = finding.culprit if finding.kind == "silent_mutation" else None
        unique.setdefault((site.file, site.line) if site else id(finding), finding)
    notices = [
        notice for notice in first.notices if not (traced_cuts and notice.code == "no_gradient")
    ]
    notices += [n for n in second.notices if n.code == "probe_fault" and n not in notices]
    sources = {source.path: source for source in [*first.sources, *second.sources]}
    merged = first.model_copy(
        update={
            "findings": list(unique.values()),
            "notices": notices,
            "sources": list(sources.values()),
        }
    )
    merged.outcome = outcome_of(merged)
    return merged


def _is_starvation(finding: Finding) -> bool:
    return finding.kind == "graph_cut" and finding.error is None


def _is_open(finding: Finding) -> bool:
    unnamed_carrier = finding.cause == "earlier_graph" and finding.carrier_name is None
    return unnamed_carrier or NEEDS_RERUN in finding.unknown.values()


def _improved(finding: Finding, first: Report, second: Report) -> Finding:
    def agrees(other: Finding) -> bool:
        known = [
            (site, getattr(other, role)) for role, site in finding.sites() if role != "carrier"
        ]
        return other.kind == finding.kind and all(
            theirs and (theirs.file, theirs.line) == (mine.file, mine.line)
            for mine, theirs in known
        )

    better = next(filter(agrees, second.findings), finding).model_copy(deep=True)
    better.unknown = {
        r: _NOT_REPEATED if why == NEEDS_RERUN else why for r, why in better.unknown.items()
    }
    better.advice = [each for each in better.advice if "`--rerun`" not in each]
    better.count = finding.count
    # The graphs and histories in the report are the first execution's.
    better.write_clock = finding.write_clock
    if better.tensor:
        better.tensor.storage = finding.tensor.storage if finding.tensor else None
    if finding.node:
        better.node = finding.node
    elif better.node:
        better.node = _same_node(better.node, first, second)
    return better


def _same_node(node: NodeRef, first: Report, second: Report) -> NodeRef:
    if node.graph is not None:
        theirs = second.graphs[node.graph]
        for index, graph in enumerate(first.graphs):
            same_ops = [each.name for each in graph.nodes] == [each.name for each in theirs.nodes]
            if graph.step == theirs.step and same_ops:
                return NodeRef(name=node.name, graph=index, id=node.id)
    return NodeRef(name=node.name)
