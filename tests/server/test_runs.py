"""Listing, queueing, cancelling and exporting, on a server that has no worker."""

import json

import pytest

from tests.server.reports import SCRIPT, report, sqlite_only


def titles(client, **query):
    return [run["title"] for run in client.get("/api/runs", params=query).json()]


def test_runs_are_listed_searched_titled_and_deleted(member):
    first = member.publish(report("the Décodeur was stepped"), title="100% GAN")
    second = member.submit(SCRIPT)
    assert titles(member) == ["script.py", "100% GAN"]
    assert titles(member, limit=1, offset=1) == ["100% GAN"]
    for query in ("gan", "DÉCODEUR train", "%"):
        assert titles(member, q=query) == ["100% GAN"]
    assert titles(member, q="gan lstm") == titles(member, q="' or 1=1 --") == []

    member.patch(f"/api/runs/{second}", json={"title": "<b>LSTM"}).raise_for_status()
    member.delete(f"/api/runs/{first}").raise_for_status()
    assert titles(member) == ["<b>LSTM"]
    assert member.get(f"/api/runs/{first}").status_code == 404


def test_members_take_turns(member, other):
    mine = [member.submit(SCRIPT) for _ in range(3)]
    theirs = [other.submit(SCRIPT) for _ in range(2)]
    assert [member.run(run_id)["position"] for run_id in mine] == [1, 3, 5]
    assert [other.run(run_id)["position"] for run_id in theirs] == [2, 4]


def test_a_full_queue_refuses_only_its_owner(member, other):
    queued = [member.submit(SCRIPT) for _ in range(5)]
    refused = member.upload(SCRIPT)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    assert "GRADBLAME_MAX_QUEUED_RUNS" in refused.json()["detail"]
    other.submit(SCRIPT)
    member.post(f"/api/runs/{queued[0]}/cancel").raise_for_status()
    member.submit(SCRIPT)


def test_a_stream_follows_a_queued_run_to_its_cancellation(member):
    ahead, run_id = member.submit(SCRIPT), member.submit(SCRIPT)
    events = member.events(run_id)
    assert next(events) == (None, "status", {"status": "queued", "position": 2, "attempt": 0})
    member.delete(f"/api/runs/{ahead}")
    assert next(events)[2]["position"] == 1
    member.post(f"/api/runs/{run_id}/cancel").raise_for_status()
    assert [event[:2] for event in events] == [(1, "report"), (2, "status"), (3, "end")]

    run = member.run(run_id)
    assert (run["status"], run["report"]["outcome"]) == ("finished", "cancelled")
    assert run["report"]["sources"][0]["text"] == SCRIPT
    assert [event[0] for event in member.events(run_id, after=1)] == [2, 3]
    assert list(member.events(run_id, after=3)) == [(None, "end", {})]
    assert member.post(f"/api/runs/{run_id}/cancel").status_code == 204


def test_a_stream_ends_when_its_run_is_deleted(member):
    run_id = member.submit(SCRIPT)
    events = member.events(run_id)
    next(events)
    member.delete(f"/api/runs/{run_id}")
    assert list(events) == [(None, "end", {})]


def test_a_finished_run_cannot_be_cancelled(member):
    run_id = member.publish(report())
    assert member.post(f"/api/runs/{run_id}/cancel").status_code == 409
    assert member.run(run_id)["outcome"] == "findings"


@sqlite_only
@pytest.mark.parametrize(
    ("format", "words"),
    [("json", '"culprit"'), ("html", "<script"), ("md", "y += 1"), ("dot", "digraph")],
)
def test_exports_are_downloads_with_safe_names(member, format, words):
    run_id = member.publish(report(), title='a"b\r\nc é')
    response = member.get(f"/api/runs/{run_id}/export/{format}").raise_for_status()
    assert words in response.text
    name = f"a-b-c.gradblame.{format}"
    assert response.headers["Content-Disposition"] == f'attachment; filename="{name}"'
    assert "sandbox" in response.headers["Content-Security-Policy"]


@sqlite_only
def test_the_json_export_reads_back(member):
    run_id = member.publish(report())
    exported = json.loads(member.get(f"/api/runs/{run_id}/export/json").text)
    assert member.run(member.publish(exported))["report"] == member.run(run_id)["report"]
    assert member.get(f"/api/runs/{member.submit(SCRIPT)}/export/json").status_code == 409
