import pytest
from joserfc.jwk import RSAKey

from tests.server.provider import CLIENT_ID, CLIENT_SECRET, Provider
from tests.servers import Client, Server


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("oidc"),
        "--no-worker",
        oidc_issuer=provider.url,
        oidc_client_id=CLIENT_ID,
        oidc_client_secret=CLIENT_SECRET,
        oidc_allowed="@team.test",
        oidc_admins="admin@elsewhere.test",
    ) as server:
        yield server


@pytest.fixture
def browser(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def callback(provider, browser):
    """Goes to the provider as the given person, and gives the address that it sends them to."""

    def callback(next="/", **claims):
        provider.claims = {"sub": "1", "email": "One@Team.test", "email_verified": True, **claims}
        authorize = browser.get("/api/session/oidc", params={"next": next}).headers["Location"]
        return browser.get(authorize).headers["Location"]

    return callback


def who(browser):
    return browser.get("/api/session").json()["member"]


def test_a_member_signs_in_and_lands_where_they_were(browser, callback):
    assert browser.get("/api/session").json()["oidc"]
    assert browser.get(callback("/runs/a?node=1")).headers["Location"] == "/runs/a?node=1"
    first = who(browser)
    assert (first["email"], first["admin"]) == ("one@team.test", False)

    browser.get(callback(email="renamed@team.test"))
    assert who(browser)["id"] == first["id"]
    browser.get(callback(sub="2"))
    assert who(browser)["id"] != first["id"]
    browser.get(callback(sub="3", email="admin@elsewhere.test"))
    assert who(browser)["admin"]


@pytest.mark.parametrize("next", ["//other.test", "https://other.test", "/\\other.test", "/\t/x"])
def test_sign_in_leads_to_no_other_site(browser, callback, next):
    assert browser.get(callback(next)).headers["Location"] == "/"


@pytest.mark.parametrize(
    ("claims", "error"),
    [
        ({"email": "one@notteam.test"}, "not_allowed"),
        ({"email_verified": False}, "not_allowed"),
        ({"aud": "another-client"}, "provider"),
        ({"iss": "https://other.test"}, "provider"),
        ({"nonce": "another"}, "provider"),
        ({"exp": 1}, "provider"),
    ],
)
def test_a_wrong_id_token_signs_no_one_in(browser, callback, claims, error):
    assert browser.get(callback(**claims)).headers["Location"] == f"/?signin_error={error}"
    assert who(browser) is None


def test_nor_does_one_with_another_signature(provider, browser, callback, monkeypatch):
    monkeypatch.setattr(provider, "signing_key", RSAKey.generate_key())
    assert browser.get(callback()).headers["Location"] == "/?signin_error=provider"


def test_only_the_browser_that_began_a_sign_in_can_finish_it(server, callback):
    with Client(server.url) as another:
        assert another.get(callback()).headers["Location"] == "/?signin_error=provider"
        assert who(another) is None


def test_a_removed_member_stays_out(server, browser, callback):
    browser.get(callback(sub="leaver"))
    server.client.delete(f"/api/members/{who(browser)['id']}").raise_for_status()
    assert browser.get(callback(sub="leaver")).headers["Location"] == "/?signin_error=not_allowed"
    assert who(browser) is None
