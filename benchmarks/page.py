"""Times the page in Chromium, against a real server and sandbox.

    python -m benchmarks.page [--repeats N] [--nodes N]

It measures the time from choosing a small script to both highlights being on screen, the time to
open the report of a large graph, and the longest task that blocks the page while it is explored.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from tests.browser.pages import CASES, MUTATION, OFFENDER
from tests.servers import Server, gradblame

NODES_PER_TIMESTEP = 15
UNROLLED = """\
import torch
from torch import nn

cell = nn.LSTMCell(8, 8)
series = torch.randn({timesteps}, 2, 8)
state = None
for t, frame in enumerate(series):
    previous, state = state, cell(frame, state)
    if t == len(series) // 2:
        previous[0].add_(1)
state[0].sum().backward()
"""

# Notes when the frame after both highlights appear is drawn, and every task over 50 ms.
WATCH = f"""
window.longTasks = [];
new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((task) => task.duration)))
  .observe({{ type: "longtask" }});
addEventListener("change", () => (window.chosenAt = performance.now()), true);
window.highlighted = new Promise((resolve) =>
  new MutationObserver((_, observer) => {{
    if (!document.querySelector("{OFFENDER}") || !document.querySelector("{MUTATION}")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }}).observe(document, {{ childList: true, subtree: true }}),
);
"""


def upload_seconds(page: Page, server: Server, idle: float) -> float:
    page.goto(f"{server.url}/?token={server.token}")
    time.sleep(idle)
    page.get_by_label("Upload").set_input_files(CASES / "fed_back_prediction" / "script.py")
    page.locator(OFFENDER).wait_for()
    seconds = float(page.evaluate("highlighted.then((now) => now - chosenAt)")) / 1000
    server.client.finished(page.url.rpartition("/")[2])
    return seconds


def open_seconds(page: Page, url: str) -> float:
    page.goto("about:blank")
    page.goto(url)
    page.locator(OFFENDER).wait_for()
    return float(page.evaluate("highlighted")) / 1000


def longest_tasks(page: Page) -> dict[str, float]:
    """For each interaction, its longest task in milliseconds; 0 stands for under 50."""
    search = page.get_by_label("Find a node")
    history = page.get_by_role("listbox", name="Version history")
    folded = page.locator(".box.folded")

    def unfold() -> None:
        for turn in range(60):
            folded.nth(turn * 7 % folded.count()).dispatch_event("click")
            page.wait_for_selector(".graph-body[aria-busy=false]")

    def pan_and_zoom() -> None:
        page.locator("#graph-canvas").hover(position={"x": 80, "y": 20})
        page.mouse.down()
        page.mouse.move(1200, 500, steps=20)
        page.mouse.up()
        page.mouse.wheel(0, 600)

    def step_through() -> None:
        # The weight that every timestep saves has the longest history.
        page.get_by_label("Tensor", exact=True).select_option(label="cell.weight_hh")
        for key in ["ArrowRight"] * 10 + ["Home", "End"]:
            history.press(key)

    interactions: dict[str, Callable[[], object]] = {
        "select a site": page.locator(".site-card.role-origin").click,
        "select a line": page.locator(".cm-line", has_text="series = ").click,
        "select a line's nodes": lambda: page.evaluate("location.hash = 'file=unrolled.py&line=8'"),
        "search": lambda: search.press_sequentially("addmm\n"),
        "step through a history": step_through,
        "unfold to the limit": unfold,
        "pan and zoom": pan_and_zoom,
        "go back": page.go_back,
        "reset the folding": page.get_by_role("button", name="Reset the folding").click,
    }
    longest = {}
    for name, interact in interactions.items():
        page.evaluate("longTasks.length = 0")
        interact()
        page.wait_for_selector(".graph-body[aria-busy=false]")
        page.wait_for_timeout(300)
        longest[name] = float(page.evaluate("Math.max(0, ...longTasks)"))
    return longest


def large_report(folder: Path, nodes: int) -> Path:
    script, report = folder / "unrolled.py", folder / "unrolled.json"
    script.write_text(UNROLLED.format(timesteps=nodes // NODES_PER_TIMESTEP + 1))
    command = gradblame("run", "--json", report, "--html", report.with_suffix(".html"), script)
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 1:
        raise SystemExit(f"The large graph gave no finding:\n{result.stderr}")
    return report


def summary(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--idle", type=float, default=20, help="seconds for the pool to refill")
    options = parser.parse_args()
    repeats = range(options.repeats)

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        report = large_report(folder, options.nodes)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        page.add_init_script(WATCH)
        # None leaves the size of the pool at the server's default.
        with Server(folder / "server", warm_sandboxes=None) as server:
            uploads = [upload_seconds(page, server, options.idle) for _ in repeats]
            print(f"Upload to finding: {summary(uploads)}")

            time.sleep(options.idle)
            headers = {"Content-Type": "application/json"}
            run = server.client.post("/api/reports", content=report.read_bytes(), headers=headers)
            addresses = {
                "exported": report.with_suffix(".html").as_uri(),
                "served": f"{server.url}/runs/{run.raise_for_status().json()['id']}",
            }
            for way, url in addresses.items():
                opening = summary([open_seconds(page, url) for _ in repeats])
                size = page.get_by_role("region", name="Graph").get_by_text("nodes").first
                print(f"Open {size.inner_text()}, {way}: {opening}")
            for interaction, longest in longest_tasks(page).items():
                print(f"Longest task, {interaction}: {f'{longest:.0f}' if longest else '<50'} ms")


if __name__ == "__main__":
    main()
