"""Notices the graphs of finished steps piling up, and finds what holds them."""

import collections
from typing import Any

from .. import internals
from ..backward import Backward, Check
from ..lines import LineTracer, Place
from ..names import CONTAINERS, Found, Names, graph_stamp
from ..recorder import Recorder
from ..timeline import Stamp, stamp_of
from ..trace import Fields

_SUSPECT_FROM = 3
# A pile that is cleared now and then is bounded, so it has to be much higher to count.
_RISE, _RISE_BETWEEN_CLEARINGS = 5, 32
_CHAIN_SEARCH = 2000
_MOST_SEARCHES = 6


class GrowthCheck(Check):
    def __init__(self, recorder: Recorder, lines: LineTracer) -> None:
        self._recorder = recorder
        self._lines = lines
        # A probe that carries on from another counts only the rise that it has seen itself.
        self._floor = self._peak = len(recorder.timeline.live_steps) - 1
        self._rising_since = self._last_rise = recorder.timeline.step
        self._longest_gap = 1
        self._ever_cleared = False
        self._used = False
        self._searches = 0
        self._holder: Fields | None = None
        self._held_steps: set[int] = set()
        self._look_again_at = 0
        self._windows: set[str] = set()
        self._container: Any = None
        self._contents: list[int] = []
        recorder.timeline.on_new_step.append(recorder.shielded(self._on_step))

    def _on_step(self) -> None:
        timeline = self._recorder.timeline
        step, kept = timeline.step, len(timeline.live_steps) - 1
        if self._container is not None and step - self._last_rise > self._longest_gap:
            self._stop_watching()
        if kept > self._peak:
            self._longest_gap = max(self._longest_gap, step - self._last_rise)
            self._peak, self._last_rise = kept, step
            self._look_for_holder()
        elif kept < self._peak - 1:
            self._ever_cleared = True
            self._conclude()
            self._floor = self._peak = kept
            self._rising_since = self._last_rise = step

    def before(self, call: Backward) -> None:
        """Graphs that a later backward call uses are kept on purpose."""
        if self._peak - self._floor >= _SUSPECT_FROM and not self._used:
            walk, earlier = call.walk, range(self._rising_since + 1, call.mark.step)
            stamps = (walk.stamps[index] for index in walk.executed if index not in walk.leaves)
            self._used = any(stamp is not None and stamp.step in earlier for stamp in stamps)

    def finish(self, completed: bool) -> None:
        self._conclude()

    def _conclude(self) -> None:
        self._stop_watching()
        step = self._recorder.timeline.step
        enough = _RISE_BETWEEN_CLEARINGS if self._ever_cleared else _RISE
        still_rising = step - self._last_rise <= self._longest_gap
        # Without a holder, the graphs are only garbage that the collector has not yet come for.
        if self._peak - self._floor >= enough and still_rising and self._holder and not self._used:
            fields = {**self._holder, "graphs": self._peak, "steps": step}
            self._recorder.observe("growth", fields["name"], lambda: fields)

    def _look_for_holder(self) -> None:
        if self._container is not None:
            self._stop_watching()  # it grew, but on no line that we can see
        if self._peak - self._floor < _SUSPECT_FROM or self._used:
            return
        if self._holder and self._held_steps and self._peak >= self._look_again_at:
            self._look_again(self._holder["name"])
        if self._holder or self._searches >= _MOST_SEARCHES:
            return
        self._searches += 1
        names, clock = self._recorder.names(), self._recorder.timeline.tick()
        if containers := self._containers(names):
            container, steps = next(iter(containers.values()))
            self._holder = {"name": container.name, "at": None, "chained": False, "clock": clock}
            self._note_steps(steps)
            if self._lines.add(self._after_line):
                self._container = container.value
                self._contents = self._fingerprint()
        elif chain := self._longest_chain(names):
            at = self._recorder.where_of(chain[1], names)
            self._holder = {"name": chain[0], "at": at, "chained": True, "clock": clock}

    def _look_again(self, name: str) -> None:
        """A window on the latest steps lets go of as many as it takes in."""
        before = self._held_steps
        _, now = self._containers(self._recorder.names()).get(name, (None, before))
        if len(now) <= len(before) and min(now) > min(before):
            self._windows.add(name)
            self._holder, self._held_steps = None, set()
        else:
            self._note_steps(now)

    def _note_steps(self, steps: set[int]) -> None:
        self._held_steps, self._look_again_at = steps, self._peak + max(2, self._peak // 2)

    def _containers(self, names: Names) -> dict[str, tuple[Found, set[int]]]:
        """Those that hold several steps' graphs, innermost first, each with those steps."""
        steps: dict[int, set[int]] = collections.defaultdict(set)
        full: dict[str, tuple[Found, set[int]]] = {}
        for found in names.tensors:
            stamp = graph_stamp(found.value, self._recorder.memories)
            holder = found.holder
            while stamp is not None and holder is not None:
                if isinstance(holder.value, CONTAINERS):
                    if self._is_window(holder):
                        break
                    steps[id(holder)].add(stamp.step)
                    if len(steps[id(holder)]) >= _SUSPECT_FROM:
                        full[holder.name] = holder, steps[id(holder)]
                holder = holder.holder
        return full

    def _is_window(self, found: Found) -> bool:
        has_limit = isinstance(found.value, collections.deque) and found.value.maxlen is not None
        return has_limit or found.name in self._windows

    def _longest_chain(self, names: Names) -> tuple[str, Stamp] | None:
        """A tensor whose graph reaches back through several steps, and the op that links them."""
        for found in names.tensors:
            if graph_stamp(found.value, self._recorder.memories) is None:
                continue
            base = internals.base_of(found.value)
            nodes: list[internals.Node] = [(found.value if base is None else base).grad_fn]
            seen, links = set(nodes), {}
            for node in nodes:
                stamp = stamp_of(node)
                for child, _ in node.next_functions if len(nodes) < _CHAIN_SEARCH else ():
                    if child is None or child in seen or internals.is_accumulator(child):
                        continue
                    seen.add(child)
                    nodes.append(child)
                    if stamp and (older := stamp_of(child)) and older.step < stamp.step:
                        links[older.step] = stamp
            if len(links) >= _SUSPECT_FROM - 1:
                return found.name, links[max(links)]
        return None

    def _fingerprint(self) -> list[int]:
        items = self._container.values() if isinstance(self._container, dict) else self._container
        return [id(item) for item in list(items)]

    def _after_line(self, place: Place) -> None:
        if self._holder and self._fingerprint() != self._contents:
            self._holder["at"] = self._recorder.where(place(), self._recorder.timeline.step)
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._container is not None:
            self._container = None
            self._lines.remove(self._after_line)
