"""The graphs of finished steps are kept alive, and nothing uses them."""

from gradblame.diagnosis.carrier import only_computed_store
from gradblame.diagnosis.code import last_name
from gradblame.diagnosis.events import Growth
from gradblame.diagnosis.scene import Scene, explain_missing
from gradblame.report.finding import Evidence, Finding


def diagnose(scene: Scene, seen: Growth) -> Finding:
    culprit = scene.site(seen.at) or only_computed_store(scene, last_name(seen.name))
    if culprit:
        culprit.span = None  # the whole statement, not the op that happens to link the graphs
        culprit.title, culprit.label = "kept", "keeps the tensor, and with it the whole graph"
    how = "is built on its own earlier value" if seen.chained else "collects a tensor in each step"
    finding = Finding(
        kind="graph_growth",
        summary=(
            f"{scene.quote(culprit, f'`{seen.name}`')} keeps every step's graph "
            "alive, so memory grows."
        ),
        culprit=culprit,
        carrier_name=seen.name,
        explanation=[
            f"`{seen.name}` {how}. A tensor that requires a gradient holds on to the "
            "graph that made "
            "it, and no later backward call uses these graphs."
        ],
        advice=[
            "Keep `.item()` or `.detach()` of the tensor. `.cpu()` and `.clone()` keep the graph."
        ],
        evidence=[Evidence(label="Graphs alive", value=f"{seen.graphs}, after {seen.steps} steps")],
    )
    return explain_missing(
        finding, {"culprit": f"No single line of yours was seen adding to `{seen.name}`."}
    )
