"""How tests find their way around the page."""

from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
OFFENDER = "[data-role=offending-node]"
MUTATION = "[data-role=mutation-site]"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def headline(page):
    return page.get_by_role("heading", level=1)


def selected_line(page):
    return page.locator(".selected-line")


def laid_out(page):
    expect(page.locator(".graph-body[aria-busy=false] .box").first).to_be_attached()


def downloaded(page, trigger):
    with page.expect_download() as download:
        trigger.click()
    return Path(download.value.path()).read_text()


def exported(page, name):
    button(page, "Export").click()
    return downloaded(page, page.locator(".menu button").filter(has_text=name).last)


def violations(page):
    """What axe finds of serious or critical impact."""
    page.evaluate((ROOT / "frontend/node_modules/axe-core/axe.min.js").read_text() + ";0")
    found = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
    return [
        (rule["id"], node["html"], node["failureSummary"])
        for rule in found
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"]
    ]
