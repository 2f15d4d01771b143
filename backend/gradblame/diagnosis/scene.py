"""A trace together with the sources: what every kind of finding is worked out from."""

import re

from gradblame.diagnosis.code import Code
from gradblame.diagnosis.events import Where
from gradblame.diagnosis.trace import Trace
from gradblame.report.base import Site
from gradblame.report.finding import Finding, Role
from gradblame.report.model import Report

NEEDS_RERUN = "A second execution can find this line: run again with `--rerun`."
NOT_YOURS = "It did not happen in, or under a call from, any of your files."


class Scene:
    def __init__(self, trace: Trace, report: Report) -> None:
        """`report` needs only its sources so far."""
        self.trace = trace
        self._report = report
        self.codes = {source.path: Code(source.path, source.text) for source in report.sources}

    def site(self, where: Where | None, title: str = "", label: str = "") -> Site | None:
        stack = self.trace.stack(where.stack) if where else []
        own = [frame for frame in stack if frame.library is None and frame.file in self.codes]
        if where is None or not own:
            return None
        return Site(
            file=own[-1].file,
            line=own[-1].line,
            span=own[-1].span,
            stack=stack,
            title=title,
            label=label,
            step=where.step,
            module=where.module,
        )

    def code(self, site: Site) -> Code:
        return self.codes[site.file]

    def quote(self, site: Site | None, otherwise: str) -> str:
        return f"`{self.code(site).quote(site)}`" if site else otherwise

    def place(self, site: Site) -> str:
        place = self._report.place(site.file, site.line)
        several = (
            len({frame.file for stack in self.trace.stacks for frame in stack} & self.codes.keys())
            > 1
        )
        return place if several or place.startswith("cell ") else f"line {site.line}"

    def at(self, site: Site | None) -> str:
        """A phrase to append, such as " at line 12", or nothing for an unknown site."""
        return f" at {self.place(site)}" if site else ""


def explain_missing(finding: Finding, reasons: dict[Role, str]) -> Finding:
    finding.unknown = {role: why for role, why in reasons.items() if getattr(finding, role) is None}
    return finding


def op_name(node_name: str) -> str:
    """`addmm` for `AddmmBackward0`."""
    words = re.sub(r"Backward\d*$", "", node_name)
    if words == node_name or not node_name[-1].isdigit():
        return words  # a custom Function keeps its author's spelling
    words = re.sub(r"(?<=\d)D", "d", words)  # as in `MaxPool2DWithIndices`
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", words).lower()


def listing(names: list[str], most: int = 3) -> str:
    quoted = [
        name if name.startswith("an unnamed") else f"`{name}`" for name in dict.fromkeys(names)
    ]
    if len(quoted) > most:
        return f"{', '.join(quoted[: most - 1])} and {len(quoted) - most + 1} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
