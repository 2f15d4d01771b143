"""The queue, which hands each waiting run to one worker that has room. All of DBOS is here.

A workflow is a ticket: it carries a run's id, and lasts until its worker has room for another.
Each worker holds one at a time. What was attempted, lost or cancelled is in the store, from which
`mend` can rebuild the whole queue.
"""

import threading
from collections.abc import Callable, Collection, Sequence

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID

from gradblame.server.store.database import Database
from gradblame.server.store.runs import Ticket

_QUEUE = "runs"
# DBOS gives a workflow only to a process of the same version, so every release claims this one.
_VERSION = "1"


class Queue:
    """DBOS is a singleton, so a process has one of these."""

    def __init__(
        self,
        database: Database,
        process_id: str,
        worker_timeout: float,
        take: Callable[[str], None] | None,
    ) -> None:
        """`take` receives each run's id. Without it, this process only adds to the queue."""
        self._listening = take is not None
        self._idle = threading.Event()
        self._idle.set()
        DBOS(
            config={
                "name": "gradblame",
                "system_database_url": database.queue_url,
                "application_version": _VERSION,
                "executor_id": process_id,
                "serializer": DBOSPortableJSONSerializer(),
                "sys_db_pool_size": 4,
                "sys_db_idle_transaction_timeout_sec": worker_timeout,
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )

        @DBOS.workflow(name="run", max_recovery_attempts=None)
        def deliver(run_id: str) -> None:
            assert take is not None
            self._idle.clear()
            try:
                take(run_id)
            finally:
                self._idle.set()

        self._deliver = deliver
        DBOS.listen_queues([_QUEUE] if take else [])
        DBOS.launch()
        DBOS.register_queue(_QUEUE, worker_concurrency=1, polling_interval_sec=0.1)

    def add(self, ticket: Ticket) -> None:
        """Adding a ticket twice is harmless."""
        with SetWorkflowID(_workflow_id(ticket)), SetEnqueueOptions(priority=ticket.turn):
            DBOS.enqueue_workflow(_QUEUE, self._deliver, ticket.run_id)
        if self._listening:
            DBOS.wake_queue(_QUEUE)

    def mend(self, tickets: Sequence[Ticket], live_workers: Collection[str]) -> None:
        """See to it that every one of `tickets` will be delivered, and drop the used ones."""
        workflows = DBOS.list_workflows(load_input=False, load_output=False)
        used = {w.workflow_id for w in workflows if w.status not in ("ENQUEUED", "PENDING")}
        if used:
            DBOS.delete_workflows(list(used))
        for workflow in workflows:
            if workflow.status == "PENDING" and workflow.executor_id not in live_workers:
                DBOS.resume_workflow(workflow.workflow_id, queue_name=_QUEUE)
        present = {workflow.workflow_id for workflow in workflows} - used
        for ticket in tickets:
            if _workflow_id(ticket) not in present:
                self.add(ticket)

    def close(self) -> None:
        self._idle.wait(1)
        DBOS.destroy()


def _workflow_id(ticket: Ticket) -> str:
    return f"{ticket.run_id}.{ticket.attempt}"
