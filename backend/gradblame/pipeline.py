"""The one way through, for the command and the server alike: project, trace, diagnosis, report."""

from collections.abc import Iterator

from gradblame.diagnosis.rerun import merge_rerun, plan_rerun
from gradblame.execution.job import Executor
from gradblame.repair.trials import Trials
from gradblame.repair.verdict import verify
from gradblame.report.finding import Finding, Fix, Verification
from gradblame.report.model import Report
from gradblame.run import Observer, Request
from gradblame.runner import Runner

_NO_PATCH = "There is no patch for this: the repair needs your judgement."


def investigate(request: Request, executor: Executor, observer: Observer) -> Iterator[Report]:
    """Yields a whole report after the first execution, and again each time that it improves."""
    runner = Runner(request, executor, observer)
    first = runner.execute("running")
    report = first.report
    yield report

    instruments = plan_rerun(first.trace) if request.rerun or request.fix else {}
    if instruments and not observer.cancel.is_set():
        second = runner.execute("rerunning", instruments=instruments)
        report = _counted(merge_rerun(report, second.report, second.trace), runner)
        yield report

    # The verdict on an edit and the fixes share one budget.
    deadline = observer.clock() + request.fix_budget
    if request.original is not None and not observer.cancel.is_set():
        trials = Trials(runner, request.original, "verifying", deadline)
        verification = verify(trials, request.project)
        report = _counted(report.model_copy(update={"verification": verification}), runner)
        yield report

    if request.fix and report.findings and not observer.cancel.is_set():
        yield from _with_fixes(report, runner, deadline)


def compare(
    original: Request, candidate: Request, executor: Executor, observer: Observer
) -> Verification:
    """The verdict on `candidate` as an edit of `original`. Each runs in its own folder."""
    runner = Runner(original, executor, observer)
    deadline = observer.clock() + original.fix_budget
    trials = Trials(runner, original.project, "verifying", deadline, runner.beside(candidate))
    return verify(trials, candidate.project)


def _with_fixes(report: Report, runner: Runner, deadline: float) -> Iterator[Report]:
    # Loading libcst takes a good part of a second, which a run without fixes need not pay.
    from gradblame.repair.search import Search

    def including(fixes: list[Fix]) -> Report:
        # A patch has to mend every finding, so the first holds them all.
        findings = [report.findings[0].model_copy(update={"fixes": fixes}), *report.findings[1:]]
        return _counted(report.model_copy(update={"findings": findings}), runner)

    request = runner.request
    fixes: list[Fix] = []
    trials = Trials(runner, request.project, "fixing", deadline)
    for fixes in Search(trials, report, request.folder).fixes():
        yield including(fixes)
    if all(fix.verdict == "rejected" for fix in fixes) and not report.findings[0].library:
        final = including(fixes)
        final.findings[0] = _advised(final.findings[0])
        yield final


def _advised(finding: Finding) -> Finding:
    return finding.model_copy(update={"advice": [*finding.advice, _NO_PATCH]})


def _counted(report: Report, runner: Runner) -> Report:
    totals = report.totals.model_copy(update={"executions": runner.executions})
    return report.model_copy(update={"totals": totals})
