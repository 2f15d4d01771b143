"""The executions behind a verdict, and the time that they may take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradblame.diagnosis.rerun import merge_rerun, plan_rerun
from gradblame.intake.project import Project
from gradblame.report.finding import Finding
from gradblame.report.model import Report
from gradblame.run import Phase
from gradblame.runner import Execution, Runner

STEPS_PAST_FAILURE = 3
OVERTIME_SECONDS = 5
_ALLOWANCE_OF_KIND = {
    "graph_freed": "retained_graphs",
    "silent_mutation": "kept_contexts",
    "checkpoint_mismatch": "no_checkpoints",
    "inference_tensor": "no_inference_mode",
    "leaf_modified": "refused_writes",
    "view_modified": "refused_writes",
}


class OutOfTime(Exception):
    """The budget is spent, or the run was cancelled."""


@dataclass(frozen=True)
class Plan:
    """How far a trial runs, and what its reference is allowed."""

    failing_step: int
    whole_run: bool
    allowances: tuple[str, ...]

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Plan":
        steps = [site.step for finding in findings for _, site in finding.sites() if site.step]
        kinds = {finding.kind for finding in findings}
        return cls(
            failing_step=max(steps, default=1),
            whole_run=bool(kinds & {"graph_cut", "graph_growth"}),
            allowances=tuple(sorted({_ALLOWANCE_OF_KIND.get(kind, "") for kind in kinds} - {""})),
        )

    @property
    def compared_until(self) -> int:
        return self.failing_step + STEPS_PAST_FAILURE

    def instruments(self) -> dict[str, Any]:
        return {
            "measure": {
                "failing_step": self.failing_step,
                "compared_until": self.compared_until,
                "whole_run": self.whole_run,
                "overtime": OVERTIME_SECONDS,
            }
        }


class Trials:
    """Executes the original and its candidates, each from the same random states."""

    def __init__(
        self,
        runner: Runner,
        original: Project,
        phase: Phase,
        deadline: float,
        candidates: Runner | None = None,
    ) -> None:
        """`deadline` is on the observer's clock. `candidates` runs them in another folder."""
        self.original = original
        self._runner = runner
        self._candidates = candidates or runner
        self._phase = phase
        self._observer = runner.observer
        self._deadline = deadline
        self._references: dict[tuple[Plan, bool], Execution] = {}

    @property
    def cancelled(self) -> bool:
        return self._observer.cancel.is_set()

    @property
    def budget_setting(self) -> str:
        in_place = self._runner.request.folder is not None
        return "`--fix-budget`" if in_place else "`GRADBLAME_FIX_BUDGET` or `--fix-budget`"

    def examine_original(self) -> Report:
        # Findings that were made before the time runs out are kept, so leave some for the rest.
        first = self._execute(self._runner, self.original, {}, share=1 / 3)
        return self._pinned(self._runner, self.original, first, only_cuts=True)

    def pinned(self, candidate: Project, trial: Execution) -> Report:
        """The trial's report, after a rerun if its lines need one."""
        return self._pinned(self._candidates, candidate, trial, only_cuts=False)

    def candidate(self, project: Project, plan: Plan) -> Execution:
        return self._execute(self._candidates, project, plan.instruments())

    def second_order(self, project: Project, plan: Plan) -> Execution:
        instruments = {**plan.instruments(), "second_order": True}
        return self._execute(self._candidates, project, instruments)

    def reference(self, plan: Plan, *, again: bool = False) -> Execution:
        """`again` asks for a second execution of the same."""
        first = self._reference(plan, False)
        # A fault of another kind may have been hiding behind the known ones.
        needed = {*plan.allowances, *Plan.of(first.report.findings).allowances}
        if any(notice.code == "leaf_is_input" for notice in first.report.notices):
            needed.add("computed_inputs")
        allowances = tuple(sorted(needed))
        if allowances != plan.allowances:
            return self.reference(replace(plan, allowances=allowances), again=again)
        return self._reference(plan, again)

    def _reference(self, plan: Plan, again: bool) -> Execution:
        if (plan, again) not in self._references:
            instruments = {**plan.instruments(), "reference": plan.allowances}
            self._references[plan, again] = self._execute(self._runner, self.original, instruments)
        return self._references[plan, again]

    def _pinned(
        self, runner: Runner, project: Project, first: Execution, only_cuts: bool
    ) -> Report:
        instruments = plan_rerun(first.trace)
        if not instruments or (only_cuts and "cuts" not in instruments):
            return first.report
        second = self._execute(runner, project, instruments)
        return merge_rerun(first.report, second.report, second.trace)

    def _execute(
        self, runner: Runner, project: Project, instruments: dict[str, Any], share: float = 1
    ) -> Execution:
        left = self._deadline - self._observer.clock()
        if left <= 0 or self.cancelled:
            raise OutOfTime
        execution = runner.execute(self._phase, project, instruments, left * share)
        if self.cancelled:
            raise OutOfTime
        return execution
