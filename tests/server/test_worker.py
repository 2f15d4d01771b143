"""What a worker does with a run that it cannot afford, with real probes and a real store."""

import pytest

from gradblame.server import worker
from gradblame.server.settings import ServerSettings
from tests.forking import executor
from tests.server.reports import SCRIPT
from tests.server.stores import Store
from tests.servers import wait_for


@pytest.fixture
def carry_out(tmp_path):
    def final_report(script, **options):
        settings = ServerSettings(data_dir=tmp_path, **options)
        store = Store(settings)
        run_id = store.submit(script)
        working = worker.Worker("only", store.attempts, executor(), settings, lambda: None)
        try:
            working.take(run_id)
            wait_for(lambda: store.read(run_id)[0] == "finished", "the run to end")
            return store.read(run_id)[1]
        finally:
            working.close()
            store.database.engine.dispose()

    return final_report


def test_a_report_that_is_too_large_gives_way_to_one_that_names_the_limit(carry_out):
    report = carry_out("print('before')\n" + SCRIPT, report_limit=1000)
    assert (report.outcome, report.problem.setting) == ("limit_exceeded", "GRADBLAME_REPORT_LIMIT")
    assert report.output.startswith("before\n")


def test_a_busy_worker_gives_the_first_result_and_says_what_it_left_out(carry_out, monkeypatch):
    monkeypatch.setattr(worker, "_MOST_FOLLOW_UPS", 0)
    report = carry_out(SCRIPT)
    assert (report.findings[0].culprit.line, report.findings[0].fixes) == (4, [])
    assert (report.totals.executions, report.notices[-1].code) == (1, "server_busy")
