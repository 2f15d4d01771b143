"""Names the carrier: the variable, and the line, that takes an old graph into a new step."""

import ast

from gradblame.diagnosis.code import Code, last_name
from gradblame.diagnosis.events import Carrier, Where
from gradblame.diagnosis.scene import NEEDS_RERUN, Scene
from gradblame.report.base import Frame, Site
from gradblame.report.finding import Finding


def add_carrier(scene: Scene, finding: Finding, carrier: Carrier) -> None:
    """Sets the carrier's fields, and adds the explanation and advice that go with it."""
    name = _choose_name(scene, carrier)
    finding.carrier_name, finding.carrier_edge = name, carrier.edge
    finding.carrier_nesting = carrier.names[name] if name else []
    made_in = carrier.made.step if carrier.made else None
    site = _storing_site(scene, carrier, name) if name else None
    if site is not None:
        site.title, site.label = "carried", f"`{name}` keeps this step's graph for the next"
        site.step = made_in
        if not carrier.remade:
            site.label = f"`{name}` is computed once, and used in every step"
    else:
        site = scene.site(
            carrier.used, "carried", f"uses a tensor from step {made_in}, graph and all"
        )
    finding.carrier = site

    subject = f"`{name}`" if name else "A tensor"
    if carrier.remade:
        finding.explanation.append(
            f"{subject} was computed in step {made_in} and still has that step's graph attached. "
            "A later step builds on it, so backward runs on into the old graph."
        )
        finding.advice.append(_advice(scene, site, name))
    else:
        finding.explanation.append(
            f"{subject} was computed once, in step {made_in}, and later steps reuse "
            "it. Each of their "
            "backward calls runs on into the one graph that made it."
        )
        finding.advice.append(
            f"Compute {subject.lower() if not name else subject} inside the loop, so "
            "that each step has "
            "its own graph. If nothing before it should learn, detach it once instead."
        )
    if name is None:
        finding.advice.append(NEEDS_RERUN.replace("this line", "the variable that carries it"))
    if retained := scene.site(carrier.retained):
        finding.explanation.append(
            f"`retain_graph=True`{scene.at(retained)} is hiding the real fault. Without it, torch "
            "would have said that the old graph was being used a second time."
        )


def _advice(scene: Scene, site: Site | None, name: str | None) -> str:
    subject = f"`{name}`" if name else "it"
    statement = scene.code(site).statement(site.line) if site else None
    if isinstance(statement, ast.Expr):
        return f"Empty {subject} after each update, or store detached values in it."
    if name and _accumulates(statement, last_name(name)):
        return f"Reset {subject} after each update, so that a step's loss holds only its own terms."
    return f"Detach {subject} between steps: its value carries over, and its graph does not."


def _accumulates(statement: ast.stmt | None, name: str) -> bool:
    if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.BinOp):
        return last_name(ast.unparse(statement.value.left)) == name
    return isinstance(statement, ast.AugAssign)


def _own_frames(scene: Scene, where: Where | None) -> list[Frame]:
    stack = scene.trace.stack(where.stack) if where else []
    return [frame for frame in stack if frame.library is None and frame.file in scene.codes]


def _choose_name(scene: Scene, carrier: Carrier) -> str | None:
    """Several variables may hold the tensor. The carrier is the one that the later step reads."""
    frames = _own_frames(scene, carrier.used)
    for frame in frames:
        for name in carrier.names:
            if scene.codes[frame.file].mentions(frame.line, last_name(name)):
                return name
    return next(iter(carrier.names), None)


def _storing_site(scene: Scene, carrier: Carrier, name: str) -> Site | None:
    stores = _stores(scene, name)
    # The statement that was running when the tensor was made is certain.
    for frame in reversed(_own_frames(scene, carrier.made)):
        for code, statement in stores:
            if code.path == frame.file and code.statement(frame.line) is statement:
                return code.site(statement)
    return only_computed_store(scene, name)


def only_computed_store(scene: Scene, name: str) -> Site | None:
    """The statement that gives `name` a computed value, if no other can."""
    computed = [(code, s) for code, s in _stores(scene, name) if not _is_initial(s)]
    return computed[0][0].site(computed[0][1]) if len(computed) == 1 else None


def _stores(scene: Scene, name: str) -> list[tuple[Code, ast.stmt]]:
    return [(code, s) for code in scene.codes.values() for s in code.stores(last_name(name))]


def _is_initial(statement: ast.stmt) -> bool:
    """As in `state = None`, `losses = []` or `h = torch.zeros(4)`."""
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return False
    value = statement.value
    return all(map(_is_fresh, value.elts if isinstance(value, (ast.Tuple, ast.List)) else [value]))


def _is_fresh(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call):
        makers = ("zeros", "ones", "empty", "rand", "full", "list", "dict", "deque", "defaultdict")
        return last_name(ast.unparse(value.func)).removeprefix("new_").startswith(makers)
    return value is None or isinstance(value, (ast.Constant, ast.Dict, ast.List))
