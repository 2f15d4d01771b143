"""Stops a variable from taking one step's graph into the next."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from gradblame.diagnosis.code import last_name
from gradblame.repair.editing import (
    Edit,
    Statement,
    Unsuitable,
    assigned,
    bare,
    called,
    descendants,
    dotted,
    keyword,
    parsed,
    text,
    variables,
    without_argument,
)
from gradblame.repair.proposals.base import Context, Proposal, root

_LOOPS = (cst.For, cst.While)
_ADDS_TO = ("append", "extend", "insert")
_TRUNCATED = "Gradients no longer flow into earlier steps."
_OWN_TERMS = "Each update's loss now holds only its own terms, and none from earlier updates."
_DETACHED = {
    "tensor": "{}.detach()",
    "tuple": "tuple(each.detach() for each in {})",
    "list": "[each.detach() for each in {}]",
    "pairs": "[tuple(part.detach() for part in each) for each in {}]",
}


def compute_each_step(context: Context) -> Iterator[Proposal]:
    code = context.code
    statement, loop = _outside_the_loop(context)
    block, names = code.block(statement), set(assigned(statement))
    if not names or not isinstance(loop.body, cst.IndentedBlock) or names & {*assigned(loop)}:
        return
    first = loop.body.body[0]
    used_elsewhere = any(
        variables(each) & names
        for each in block[block.index(statement) + 1 :]
        if each not in code.ancestors(loop)
    )
    edit = Edit(remove=[] if used_elsewhere else [statement], before={first: [bare(statement)]})
    subject = f"`{assigned(statement)[0]}`"
    effect = f"Each step now computes {subject} from that step's weights."
    for proposal in _with_graph_freed(context, f"Compute {subject} inside the loop", edit, effect):
        yield replace(proposal, has_rival=True)


def _outside_the_loop(context: Context) -> tuple[Statement, cst.For | cst.While]:
    """The carrier's statement, if it runs just once, and the training loop that follows it."""
    code = context.code
    statement = code.statement(code.node(context.finding.carrier))
    for call in context.calls(context.finding.needed):
        loops = [each for each in code.ancestors(call) if isinstance(each, _LOOPS)]
        if not loops:
            continue
        same_scope = code.scope(loops[0]) is code.scope(statement)
        if same_scope and loops[0] not in code.ancestors(statement):
            return statement, loops[0]
        break
    raise Unsuitable


def reset(context: Context) -> Iterator[Proposal]:
    """A running sum of losses starts again after each update."""
    name, backward = _carrier_at_backward(context)
    initial = _initial_sum(context, name)
    if initial is not None and _accumulates(context.code.node(context.finding.carrier), name):
        edit = Edit(after={_last_use(context, backward, name): [parsed(f"{name} = {initial}")]})
        yield from _with_graph_freed(context, f"Reset `{name}` after each update", edit, _OWN_TERMS)


def _accumulates(node: cst.CSTNode, name: str) -> bool:
    if isinstance(node, cst.AugAssign):
        added, is_sum = node.value, isinstance(node.operator, (cst.AddAssign, cst.SubtractAssign))
    elif isinstance(node, cst.Assign) and isinstance(total := node.value, cst.BinaryOperation):
        added = total.right
        while isinstance(total.left, cst.BinaryOperation) and isinstance(total.operator, cst.Add):
            total = total.left
        is_sum = isinstance(total.operator, (cst.Add, cst.Subtract))
        is_sum &= last_name(dotted(total.left) or "") == last_name(name)
    else:
        return False
    return is_sum and last_name(name) not in map(last_name, variables(added))


def _initial_sum(context: Context, name: str) -> str | None:
    """The zero that the variable starts from. A state that starts from zeros has more elements."""
    zero = r"0\.?0*|torch\.tensor\(0\.?0*(,.*)?\)|torch\.zeros\((1|\(\)|\[\])(,\s*\w+=.*)?\)"
    for node in context.code.everywhere(cst.Assign, last_name(name)):
        is_ours = last_name(name) in map(last_name, assigned(node))
        if is_ours and re.fullmatch(zero, text(node.value)):
            return text(node.value)
    return None


def clear(context: Context) -> Iterator[Proposal]:
    """A list of a step's terms is emptied after each update, and so are those filled beside it."""
    code = context.code
    name, backward = _carrier_at_backward(context)
    if called(code.node(context.finding.carrier)) not in _ADDS_TO:
        return
    filled = {
        last_name(dotted(call.func.value) or "")
        for call in code.everywhere(cst.Call, "append")
        if called(call) in _ADDS_TO and isinstance(call.func, cst.Attribute)
    }
    block = code.block(backward)
    read = _feeding(block[: block.index(backward) + 1])
    names = [name, *sorted(each for each in read - {name} if last_name(each) in filled)]
    resets = [parsed(f"{each}.clear()") for each in names]
    edit = Edit(after={_last_use(context, backward, *names): resets})
    listed = " and ".join(f"`{each}`" for each in names)
    yield from _with_graph_freed(context, f"Empty {listed} after each update", edit, _OWN_TERMS)


def _feeding(statements: list[Statement]) -> set[str]:
    """The variables from outside the block that its last statement depends on."""
    wanted = variables(statements[-1])
    for statement in reversed(statements[:-1]):
        added_to = (
            dotted(call.func.value)
            for call in descendants(statement, cst.Call)
            if called(call) in _ADDS_TO and isinstance(call.func, cst.Attribute)
        )
        if wanted & {*assigned(statement), *added_to}:
            wanted |= variables(statement)
    return wanted - {name for statement in statements for name in assigned(statement)}


def detach(context: Context) -> Iterator[Proposal]:
    code = context.code
    name, backward = _carrier_at_backward(context)
    with contextlib.suppress(Unsuitable):
        statement, _ = _outside_the_loop(context)
        edit = Edit(after={statement: [parsed(f"{name} = {name}.detach()")]})
        effect = f"Gradients no longer flow into what `{name}` is computed from."
        yield from _with_graph_freed(context, f"Detach `{name}`", edit, effect)
        return
    if re.search(r"\.\d", name):
        yield from _detach_in_each_module(context, name, backward)
        return
    names = [name]
    with contextlib.suppress(Unsuitable):
        stored = code.node(context.finding.carrier)
        if isinstance(stored, cst.Assign) and name in assigned(stored):
            # As in `h, c = cell(x, (h, c))`.
            names = [n for n in assigned(stored) if n == name or n in variables(stored.value)]
    target = ", ".join(names)
    for form in _likeliest_forms(context, name) if len(names) == 1 else ["tensor"]:
        value = ", ".join(_DETACHED[form].format(each) for each in names)
        edit = Edit(after={_end_of_update(context, backward): [parsed(f"{target} = {value}")]})
        what = f"`{target}`" if form == "tensor" else f"the tensors in `{target}`"
        yield from _with_graph_freed(context, f"Detach {what} after each step", edit, _TRUNCATED)


def _detach_in_each_module(context: Context, name: str, backward: Statement) -> Iterator[Proposal]:
    """A path such as `net.3.state` leads into a container, whose other layers are likely alike."""
    owner, attribute = re.split(r"\.\d", name)[0], name.rpartition(".")[2]
    loop = parsed(
        f"for each in {owner}.modules():\n"
        f'    if torch.is_tensor(getattr(each, "{attribute}", None)):\n'
        f"        each.{attribute} = each.{attribute}.detach()\n"
    )
    edit = Edit(after={_end_of_update(context, backward): [loop]})
    title = f"Detach every module's `{attribute}` after each step"
    yield from _with_graph_freed(
        context, title, context.importing_torch(edit, backward), _TRUNCATED
    )


def _likeliest_forms(context: Context, name: str) -> list[str]:
    """The carrier may be a tensor or hold several. Its assignments hint at which."""
    nodes = context.code.everywhere(cst.Assign, last_name(name))
    values = [n.value for n in nodes if last_name(text(n.targets[0].target)) == last_name(name)]
    is_recurrent = any(b"LSTM" in data for data in context.code.files.values())
    if any(isinstance(value, (cst.List, cst.ListComp)) for value in values):
        return ["pairs", "list"] if is_recurrent else ["list", "pairs"]
    if any(isinstance(value, cst.Tuple) for value in values):
        return ["tuple"]
    is_tensor = any(text(value).startswith("torch.") for value in values)
    return ["tuple", "tensor"] if is_recurrent and not is_tensor else ["tensor", "tuple"]


def _carrier_at_backward(context: Context) -> tuple[str, Statement]:
    """The carrier's name in a scope that reaches it, and the statement there with backward."""
    code, name = context.code, context.finding.carrier_name
    if name is None or "…" in name:
        raise Unsuitable
    for call in context.calls(context.finding.needed):
        scope = code.scope(call)
        known = _own_variables(context, scope)
        spelled = [
            each for each in sorted(known) if "." in each and each.endswith(f".{last_name(name)}")
        ]
        # A function that only receives the carrier cannot rebind it for its caller.
        is_local = name in assigned(scope) or isinstance(scope, cst.Module) or name != root(name)
        if root(name.partition("[")[0]) in known and (
            is_local or (name in known and _is_list(context))
        ):
            return name, code.statement(call)
        if len(spelled) == 1 and "." in name:
            return spelled[0], code.statement(call)
    raise Unsuitable


def _is_list(context: Context) -> bool:
    return called(context.code.node(context.finding.carrier)) in _ADDS_TO


def _own_variables(context: Context, scope: cst.CSTNode) -> set[str]:
    if not isinstance(scope, cst.Module):
        return variables(scope)
    inner = (cst.FunctionDef, cst.ClassDef)
    return {name for each in scope.body if not isinstance(each, inner) for name in variables(each)}


def _end_of_update(context: Context, backward: Statement) -> Statement:
    block = context.code.block(backward)
    updating = (
        statement
        for statement in block[block.index(backward) :]
        if any(called(call) in ("backward", "step") for call in descendants(statement, cst.Call))
    )
    return [backward, *updating][-1]


def _last_use(context: Context, backward: Statement, *names: str) -> Statement:
    block = context.code.block(backward)
    end = _end_of_update(context, backward)
    return [end, *(each for each in block[block.index(end) :] if variables(each) & {*names})][-1]


def _with_graph_freed(context: Context, title: str, edit: Edit, effect: str) -> Iterator[Proposal]:
    """A `retain_graph=True` on a step's last backward call was only there for the old graph."""
    call = context.code.node(context.finding.needed)
    retained = keyword(call, "retain_graph") if isinstance(call, cst.Call) else None
    if isinstance(call, cst.Call) and retained and _is_last_backward(context, call):
        edit.replace[call] = without_argument(call, retained)
        title += ", and drop `retain_graph=True`"
    yield Proposal(title, edit, effect)


def _is_last_backward(context: Context, call: cst.Call) -> bool:
    code = context.code
    same_scope = descendants(code.scope(call), cst.Call)
    later = (each for each in same_scope if code.line(each) > code.line(call))
    return not any(called(each) in ("backward", "grad") for each in later)
