"""A script that trains in child processes: parts their traces, and joins their reports.

Clocks, stacks and storages are numbered within each process. So a report holds the graphs and
histories of one, the first that failed, and only the findings of the others.
"""

import re
from collections.abc import Callable, Hashable

from gradblame.diagnosis.diagnose import outcome_of
from gradblame.diagnosis.trace import Trace
from gradblame.report.base import Notice
from gradblame.report.finding import Evidence, Finding, NodeRef
from gradblame.report.model import Problem, Report

_START, _END = b"\x1e", b"\x1f"
_FRAME = re.compile(rb"(\w{1,16}) (\d{1,9}) (.*)", re.DOTALL)
_LONGEST_FRAME = 1 << 16
_MOST_CHILDREN = 64
_LAUNCHER_ERRORS = {"ProcessException", "ChildFailedError", "CalledProcessError", "SystemExit"}
_TOO_MANY = Notice(
    code="children_dropped",
    message=f"Only {_MOST_CHILDREN} of the script's child processes are covered by this report.",
)


class ChildTrace(Trace):
    rank = 0


class FamilyTrace(Trace):
    """The script's own trace, within which its children's arrive in frames."""

    def __init__(self) -> None:
        super().__init__()
        self.children: dict[bytes, ChildTrace] = {}
        """Those that have ended come last, in the order in which they did."""
        self._frame = b""

    def feed(self, chunk: bytes) -> None:
        own, *framed = (self._frame + chunk).split(_START)
        self._frame = b""
        super().feed(own)
        for index, piece in enumerate(framed, 1):
            frame, closed, own = piece.partition(_END)
            if not closed and index == len(framed) and len(frame) <= _LONGEST_FRAME:
                self._frame = _START + frame
            elif closed and (parts := _FRAME.fullmatch(frame)):
                self._feed_child(parts[1], int(parts[2]), parts[3])
                super().feed(own)
            else:
                self.damage = self.damage or "a child's frame is malformed"

    def busiest(self) -> Trace:
        return max([self, *self.children.values()], key=lambda each: each.totals.backward_calls)

    def _feed_child(self, name: bytes, rank: int, data: bytes) -> None:
        if name not in self.children:
            if not (data.startswith(b'{"event":"hello"') and self._make_room()):
                return
            self.children[name] = ChildTrace()
        child = self.children[name]
        running = child.end is None
        child.rank = rank
        child.feed(data)
        if running and child.end is not None:
            self.children[name] = self.children.pop(name)

    def _make_room(self) -> bool:
        if len(self.children) < _MOST_CHILDREN:
            return True
        for name, child in self.children.items():
            if child.end and not (child.end.error or child.observations):
                del self.children[name]
                return True
        if _TOO_MANY not in self.notices:
            self.notices.append(_TOO_MANY)
        return False


def join_children(
    family: FamilyTrace, report: Report, diagnose: Callable[[Trace], Report]
) -> tuple[Trace, Report]:
    """`report` is the script's own. Returns the whole report, and the trace behind its graphs."""
    if not family.children:
        return family, report
    by_rank = sorted(family.children.values(), key=lambda child: child.rank)
    failed = [child for child in family.children.values() if child.end and child.end.error]
    notable = [child for child in by_rank if child.observations or child.damage or child in failed]
    reports: dict[Trace, Report] = {family: report}
    for child in notable or by_rank[:1]:
        reports[child] = diagnose(child)
        for finding in reports[child].findings:
            finding.rank = child.rank
    order = sorted(reports, key=lambda trace: _precedence(trace, reports[trace]))
    whole = reports[order[0]].model_copy()
    whole.findings = _findings([reports[trace] for trace in order])
    whole.problem = _problem(family, failed, reports)
    whole.outcome = outcome_of(whole)
    whole.sources = list({s.path: s for each in reports.values() for s in each.sources}.values())
    notices = [*report.notices, *(n for child in by_rank for n in child.notices)]
    notices += reports[order[0]].notices
    # The parent may well leave all backward calls to its children, and end them by a signal.
    whole.notices = list(
        {
            notice.message: notice
            for notice in notices
            if notice.code != "no_backward"
            and (notice.code != "abrupt_exit" or notice in report.notices)
        }.values()
    )
    return order[0], whole


def _precedence(trace: Trace, report: Report) -> tuple[bool, bool, bool, bool]:
    raised = any(finding.error for finding in report.findings)
    failed_child = isinstance(trace, ChildTrace) and report.problem is not None
    return not raised, not report.findings, not report.graphs, not failed_child


def _findings(reports: list[Report]) -> list[Finding]:
    """Ranks that run the same code fail in the same way, which is one finding."""
    groups: dict[Hashable, list[Finding]] = {}
    for report in reports:
        for index, finding in enumerate(report.findings):
            places = [(site.file, site.line) for site in (finding.origin, finding.culprit) if site]
            key: Hashable = (finding.kind, *places)
            if any(other in groups.get(key, ()) for other in report.findings[:index]):
                key = (key, index)  # the process told these apart
            if report is not reports[0]:
                _detach(finding)
            groups.setdefault(key, []).append(finding)
    for first, *repeats in groups.values():
        if ranks := sorted({each.rank for each in repeats if each.rank is not None} - {first.rank}):
            label = "Also in rank" if len(ranks) == 1 else "Also in ranks"
            first.evidence.append(Evidence(label=label, value=", ".join(map(str, ranks))))
    return sorted((group[0] for group in groups.values()), key=lambda each: each.error is None)


def _detach(finding: Finding) -> None:
    """Its numbers refer to graphs and histories that the report does not hold."""
    finding.node = finding.node and NodeRef(name=finding.node.name)
    finding.carrier_edge = finding.write_clock = None
    if finding.tensor:
        finding.tensor.storage = None


def _problem(
    family: FamilyTrace, failed: list[ChildTrace], reports: dict[Trace, Report]
) -> Problem | None:
    own, error = reports[family].problem, family.end and family.end.error
    if own is not None and own.cause in ("limit", "cancelled", "crash", "internal"):
        return own
    children = family.children.values()
    if damaged := next((child for child in children if child.damage), None):
        return reports[damaged].problem
    # A pool raises its worker's error again.
    repeated = error and any(
        seen.error and seen.error[:80] in error.message
        for child in children
        for seen in child.observations
    )
    passed_on = error and failed and _LAUNCHER_ERRORS.intersection(error.types)
    if own is not None and not (repeated or passed_on):
        return own
    # After the first failure, the other ranks only lose their peer.
    problems = [reports[child].problem for child in failed]
    if not problems or None in problems or (first := problems[0]) is None:
        return None
    if first.cause in ("exit_status", "cancelled"):
        return own  # the parent knows what its child's status means
    return first.model_copy(update={"message": f"In rank {failed[0].rank}: {first.message}"})
