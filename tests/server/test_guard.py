"""A service that executes code must be out of reach of other sites' pages."""

import pytest

from gradblame.server.addresses import answers_to, is_private
from gradblame.server.settings import ServerSettings
from tests.server.reports import sqlite_only

PRIVATE = ["/api/runs", "/api/runs/x", "/api/runs/x/events", "/api/tokens", "/api/members"]


@sqlite_only
def test_everything_private_needs_a_token(stranger):
    for path in PRIVATE:
        assert stranger.get(path).status_code == 401
        wrong = stranger.get(path, headers={"Authorization": "Bearer wrong"})
        assert (wrong.status_code, wrong.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert stranger.upload("print(1)").status_code == 401
    assert stranger.post("/api/reports", json={}).status_code == 401
    assert stranger.get("/api/health").json() == {"status": "ok", "workers": 0}
    assert stranger.get("/api/session").json() == {"member": None, "oidc": False, "server": None}


@sqlite_only
@pytest.mark.parametrize("host", ["other.test", "localhost.other.test", "a@localhost", "192.0.2.1"])
def test_a_foreign_host_is_refused_even_with_the_token(idle, host):
    response = idle.client.get("/api/runs", headers={"Host": host})
    assert response.status_code == 403
    assert "GRADBLAME_PUBLIC_URL" in response.json()["detail"]


@sqlite_only
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "empty"},
    ],
)
def test_another_sites_page_cannot_start_a_run(member, headers):
    response = member.post("/api/runs", files={"file": ("a.py", "print(1)")}, headers=headers)
    assert response.status_code == 403
    assert member.get("/api/runs").json() == []


@sqlite_only
def test_the_page_itself_and_a_followed_link_are_let_in(idle, stranger):
    assert idle.client.get("/api/runs", headers={"Origin": idle.url}).status_code == 200
    followed = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert stranger.get("/runs/x", headers=followed).status_code == 200
    assert stranger.get("/", headers=followed | {"Sec-Fetch-Dest": "iframe"}).status_code == 403


@sqlite_only
def test_the_page_has_a_strict_policy(stranger):
    response = stranger.get("/")
    policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "frame-ancestors 'none'" in policy
    assert "'unsafe-eval'" not in policy
    assert "'unsafe-inline'" not in policy.partition("script-src ")[2].partition(";")[0]
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    script = response.text.partition('src="')[2].partition('"')[0]
    assert "immutable" in stranger.get(script).raise_for_status().headers["Cache-Control"]


@sqlite_only
def test_an_unknown_address_gets_the_page_or_a_detail(stranger):
    in_browser = stranger.get("/nowhere", headers={"Accept": "text/html"})
    assert (in_browser.status_code, "<script" in in_browser.text) == (404, True)
    assert stranger.get("/api/nowhere").json() == {"detail": "Not Found"}


@sqlite_only
def test_a_token_in_the_address_signs_in_and_is_dropped(idle, stranger):
    response = stranger.get(f"/runs/abc?node=3&token={idle.token}")
    assert (response.status_code, response.headers["Location"]) == (303, "/runs/abc?node=3")
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert stranger.get("/api/session").json()["member"]["owner"]
    assert idle.token not in idle.log() + response.headers["Set-Cookie"]


@sqlite_only
def test_a_wrong_token_in_the_address_does_not(stranger):
    assert stranger.get("/?token=wrong").headers["Location"] == "/?signin_error=token"
    assert not stranger.cookies


@pytest.mark.parametrize(
    ("settings", "private", "name", "answers"),
    [
        ({}, True, "::1", True),
        ({"host": "localhost"}, True, "box.test", False),
        ({"host": "0.0.0.0"}, False, "192.0.2.1", True),
        ({"host": "0.0.0.0"}, False, "box.test", False),
        ({"public_url": "https://Box.test:443/"}, False, "box.test", True),
        ({"public_url": "http://localhost:9000"}, True, "box.test", False),
        ({"allowed_hosts": "a.test, box.test:80"}, False, "box.test", True),
    ],
)
def test_which_hosts_are_answered_and_private(settings, private, name, answers):
    assert is_private(ServerSettings(**settings)) == private
    assert answers_to(name, ServerSettings(**settings)) == answers
