"""Builds the report of one execution."""

import gradblame
from gradblame.diagnosis.findings import find
from gradblame.diagnosis.problems import describe_problem
from gradblame.diagnosis.scene import Scene
from gradblame.diagnosis.trace import Trace
from gradblame.intake.project import Project
from gradblame.report.base import Notice
from gradblame.report.model import Environment, Isolation, Outcome, Problem, Report, Source, Totals

_OUTCOME_OF_PROBLEM: dict[str, Outcome] = {
    "limit": "limit_exceeded",
    "cancelled": "cancelled",
    "internal": "internal_error",
    "unsupported_torch": "internal_error",
}


def diagnose(
    trace: Trace,
    project: Project,
    *,
    status: int = 0,
    stopped: Problem | None = None,
    confined: bool = False,
    isolation: Isolation = "none",
) -> Report:
    """`confined` says that the project holds every file, so the trace cannot add or alter one."""
    sources = {source.path: source for source in project.sources()}
    if not confined:
        found = {path: Source(path=path, text=text) for path, text in trace.sources.items()}
        sources = {**found, **sources}
    hello, totals = trace.hello, trace.totals
    report = Report(
        outcome="clean",
        entry=project.entry,
        arguments=project.arguments,
        sources=list(sources.values()),
        environment=Environment(
            gradblame=gradblame.__version__,
            sandbox=isolation,
            packages=trace.libraries,
            **(hello.model_dump(exclude={"event"}) if hello else {}),
        ),
        totals=Totals(executions=1, **totals.model_dump(exclude={"event", "counts"})),
        stacks=trace.stacks,
        layouts=trace.layouts,
        marks=[trace.marks[clock] for clock in sorted(trace.marks)],
    )
    scene = Scene(trace, report)
    report.findings, notices = find(scene)
    report.problem = describe_problem(scene, report, status, stopped, confined)
    report.outcome = outcome_of(report)
    _attach_graphs(trace, report)
    report.notices = [*project.notices, *trace.notices, *notices, *_gaps(trace, report)]
    return report


def outcome_of(report: Report) -> Outcome:
    if report.findings:
        return "findings"
    if report.problem is None:
        return "clean"
    return _OUTCOME_OF_PROBLEM.get(report.problem.cause, "script_error")


def _attach_graphs(trace: Trace, report: Report) -> None:
    """Keep the graphs that the findings point into. A run without those keeps its first few."""
    references = [finding.node for finding in report.findings if finding.node]
    known = range(len(trace.graphs))
    kept = list(
        dict.fromkeys(n.graph for n in references if n.graph is not None and n.graph in known)
    )
    report.graphs = [trace.graphs[index] for index in kept or known]
    for node in references:
        node.graph = kept.index(node.graph) if node.graph in kept else None
        if node.graph is None or node.id not in range(len(report.graphs[node.graph].nodes)):
            node.id = None
    storages = {
        saved.storage for graph in report.graphs for node in graph.nodes for saved in node.saved
    }
    storages |= {
        f.tensor.storage for f in report.findings if f.tensor and f.tensor.storage is not None
    }
    report.histories = [
        history for history in trace.histories.values() if history.storage in storages
    ]


def _gaps(trace: Trace, report: Report) -> list[Notice]:
    gaps = {}
    if (
        report.outcome == "clean"
        and trace.end
        and not trace.totals.backward_calls
        and not trace.graphs
    ):
        gaps["no_backward"] = (
            "The script never called `backward()` or `autograd.grad()`, so there was "
            "nothing to check."
        )
    if report.problem is None and trace.end is None:
        gaps["abrupt_exit"] = (
            "The script left without Python's usual shutdown, so the checks that "
            "need a whole run were not made."
        )
    if dropped := sum(history.dropped_writes for history in report.histories):
        gaps["history_dropped"] = (
            f"{dropped:,} writes that no finding needs were left out of the version histories."
        )
    if dropped := sum(graph.dropped_nodes for graph in report.graphs):
        gaps["nodes_dropped"] = (
            f"The {dropped:,} nodes farthest from the loss were checked, but are not shown."
        )
    return [Notice(code=code, message=message) for code, message in gaps.items()]
