"""The one way through, for the command and the server alike: project, trace, diagnosis, report."""

from collections.abc import Iterator

from gradblame.diagnosis.rerun import merge_rerun, plan_rerun
from gradblame.execution.job import Executor
from gradblame.report.model import Report
from gradblame.run import Observer, Request
from gradblame.runner import Runner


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


def _counted(report: Report, runner: Runner) -> Report:
    totals = report.totals.model_copy(update={"executions": runner.executions})
    return report.model_copy(update={"totals": totals})
