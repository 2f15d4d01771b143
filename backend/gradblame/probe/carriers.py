"""Finds the variable that takes an earlier step's graph into a later step."""

import re

from .backward import Backward
from .names import CONTAINERS, Found, Names, graph_stamp
from .recorder import Recorder
from .timeline import Stamp
from .trace import Fields

# By the time backward fails, the carrier usually holds this step's value. So the variables are
# noted as each of the first steps begins, and in a rerun as the failing step does.
_NOTED_UNTIL_STEP = 4
_MOST_NAMES = 8


def note_holders_at_step(recorder: Recorder) -> None:
    step = recorder.timeline.step
    if step <= _NOTED_UNTIL_STEP or step in recorder.instruments.get("carrier_steps", ()):
        note_holders(recorder, recorder.names())


def note_holders(recorder: Recorder, names: Names) -> None:
    for found in names.tensors:
        stamp = graph_stamp(found.value, recorder.memories)
        if stamp is not None and stamp.step < recorder.timeline.step:
            held_as: dict[str, list[str]] = getattr(stamp, "held_as", {})
            name, nesting = _variable_of(found)
            if name not in held_as and len(held_as) < _MOST_NAMES:
                stamp.held_as = {**held_as, name: nesting}


def _variable_of(found: Found) -> tuple[str, list[str]]:
    """For `states[1][0]`: `states`, and the kinds of container from there to the tensor."""
    nesting: list[str] = []
    while found.holder is not None and re.search(r"\[(\d+|…)\]$", found.name):
        found = found.holder
        kind = type(found.value)
        base = next(each for each in CONTAINERS if issubclass(kind, each))
        nesting.insert(
            0, "namedtuple" if base is tuple and hasattr(kind, "_make") else base.__name__
        )
    return found.name, nesting


def describe_carrier(call: Backward, start: int | None) -> Fields | None:
    """How node `start`, if it is from an earlier step, comes to be in this step's graph."""
    walk, recorder, step = call.walk, call.recorder, call.mark.step
    saved = None if start is None else walk.stamps[start]
    if start is None or saved is None or saved.step >= step:
        return None
    note_holders(recorder, call.names)

    crossings: list[tuple[int, int | None]] = []
    old, seen = [start], {start}
    for index in old:
        if index in walk.roots:
            crossings.append((index, None))
        for user in walk.users[index]:
            stamp = walk.stamps[user]
            if stamp is not None and stamp.step == step:
                crossings.append((index, user))
            elif user not in seen:
                seen.add(user)
                old.append(user)

    def held_as(index: int) -> dict[str, list[str]]:
        # A view that has been written to is noted under its base.
        nearby = (walk.stamps[each] for each in (index, *walk.inputs[index][:1]))
        return next((stamp.held_as for stamp in nearby if stamp and hasattr(stamp, "held_as")), {})

    last_old, first_new = next((pair for pair in crossings if held_as(pair[0])), crossings[0])
    made: Stamp = walk.stamps[last_old] or saved
    marks = [*recorder.timeline.first_marks, *recorder.timeline.marks]
    retained = (m for m in marks if m.retain_graph and saved.clock < m.clock < call.mark.clock)
    return {
        "names": held_as(last_old),
        "made": recorder.where_of(made),
        "used": recorder.where_of(call.mark if first_new is None else walk.stamps[first_new]),
        "edge": None if first_new is None else [last_old, first_new],
        "remade": made.stack.node_step > made.step,
        "retained": recorder.where_of(next(retained, None)),
    }
