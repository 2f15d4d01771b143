"""The events of a trace. The probe shares a process with the script, so none of this is trusted."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from gradblame.report.base import Frame, Layout, Notice
from gradblame.report.finding import NodeRef
from gradblame.report.graph import Graph, History, Mark, Write


class Where(BaseModel):
    stack: NonNegativeInt | None = None
    step: int | None = None
    module: str | None = None


class Hello(BaseModel):
    event: Literal["hello"]
    python: str
    torch: str
    platform: str


class Unsupported(BaseModel):
    event: Literal["unsupported"]
    torch: str | None
    reason: str


class SourceText(BaseModel):
    event: Literal["source"]
    path: str
    text: str


class Library(BaseModel):
    event: Literal["library"]
    name: str
    version: str


class NewStack(BaseModel):
    event: Literal["stack"]
    frames: list[Frame]


class NewLayout(Layout):
    event: Literal["layout"] = Field(exclude=True)


class NewGraph(Graph):
    event: Literal["graph"] = Field(exclude=True)


class NewNotice(Notice):
    event: Literal["notice"] = Field(exclude=True)


class Histories(BaseModel):
    event: Literal["histories"]
    histories: list[History]
    marks: list[Mark]


class Counts(BaseModel):
    event: Literal["totals"] = "totals"
    steps: int = 0
    backward_calls: int = 0
    nodes: int = 0
    writes: int = 0
    counts: list[int] = Field(default_factory=list)
    """How often each observation has recurred."""


class SyntaxPlace(BaseModel):
    file: str
    line: int


class Raised(BaseModel):
    types: list[str] = Field(min_length=1)
    """Its class first, then its bases, then those of the errors that it wraps."""
    message: str
    stack: NonNegativeInt | None
    explained: bool
    module: str | None = None
    path: str | None = None
    syntax: SyntaxPlace | None = None


class End(BaseModel):
    event: Literal["end"]
    error: Raised | None
    stopped_at: NonNegativeInt | None


class Observation(BaseModel):
    """A symptom, which the diagnosis turns into a finding."""

    clock: int
    error: str | None = None
    node: NodeRef | None = None
    needed: Where | None = None


class Carrier(BaseModel):
    names: dict[str, list[str]]
    """The variables that hold it, each with the kinds of container on the way to the tensor."""
    made: Where | None
    used: Where | None
    edge: tuple[int, int] | None
    remade: bool
    """The line that made it has run again since, so it is not something computed once."""
    retained: Where | None


class SavedTensor(BaseModel):
    name: str | None
    layout: NonNegativeInt | None
    storage: int | None
    saved_version: int
    current_version: int


class Conflict(Observation):
    slot: str | None
    saved: Where | None
    tensor: SavedTensor
    role: Literal["parameter", "activation", "buffer"]
    write: Write | None
    write_module: str | None
    carrier: Carrier | None


class Stale(Conflict):
    event: Literal["stale"]
    nodes: int


class Silent(Conflict):
    event: Literal["silent"]
    escape: Literal["alias", "data_assignment", "unversioned_op", "foreign", "hooks", "context"]
    changed: int
    largest_change: float


class Freed(Observation):
    event: Literal["freed"]
    saved: Where | None
    suspects: list[Where]
    carrier: Carrier | None


class NonFinite(Observation):
    event: Literal["nonfinite"]
    at: Where | None
    leaves: list[str]
    traced: bool = True
    value: str | None = None
    index: list[int] = Field(default_factory=list)
    bad_elements: int = 0
    elements: int = 0
    inputs: dict[str, str] = Field(default_factory=dict)
    forward_was_bad: bool = False


class CutSite(BaseModel):
    at: Where
    op: str


class Cut(Observation):
    event: Literal["cut"]
    parameters: list[str]
    used: bool
    traced: bool
    cuts: list[CutSite]
    ordinals: list[int] = Field(default_factory=list)
    used_in: int = 1


class Refusal(Observation):
    event: Literal["refusal"]
    kind: Literal["leaf_modified", "view_modified", "inference_tensor"]
    at: Where | None
    after_write: bool
    """The refused op only used a view, whose base had been written to before."""
    traced: bool
    name: str | None
    layout: NonNegativeInt | None
    made: Where | None
    write: Write | None


class StateChange(BaseModel):
    name: str
    at: Where


class CheckpointMismatch(Observation):
    event: Literal["checkpoint"]
    at: Where
    forward: str | None
    recomputed: str | None
    changes: list[StateChange] | None


class Growth(Observation):
    event: Literal["growth"]
    name: str
    at: Where | None
    chained: bool
    graphs: int
    steps: int


class Sketch(BaseModel):
    """Stands for a tensor in comparisons."""

    size: int
    projections: list[FiniteFloat] | None
    """Null if the tensor is not finite."""


class Reading(BaseModel):
    """Either is null if it could not be read."""

    value: Sketch | None
    gradient: Sketch | None


class MeasuredStep(BaseModel):
    number: int
    oldest: int
    """The earliest step whose nodes a backward call of this step ran through."""
    chained: bool
    """Some of those earlier nodes come from a line that has run again since."""
    losses: list[Sketch | None]
    accumulated: dict[str, list[Reading]]
    """By leaf: its `.grad` after the step's last backward call."""
    returned: dict[str, list[Reading]]
    """What `autograd.grad` returned for it."""
    applied: dict[str, list[Reading]]
    """Its `.grad` as an optimizer took it."""


class MeasuredLeaf(BaseModel):
    name: str
    shape: list[int]
    is_parameter: bool
    learned_in: int
    """The latest step in which it was seen to get a gradient other than zero, or 0."""


class Measurements(BaseModel):
    event: Literal["measurements"] = "measurements"
    steps: list[MeasuredStep] = Field(default_factory=list)
    leaves: list[MeasuredLeaf] = Field(default_factory=list)
    completed: bool = False
    """The script ran to its end."""


Event = Annotated[
    Hello
    | Unsupported
    | SourceText
    | Library
    | NewStack
    | NewLayout
    | NewGraph
    | NewNotice
    | Histories
    | Counts
    | End
    | Measurements
    | Stale
    | Silent
    | Freed
    | NonFinite
    | Cut
    | Refusal
    | CheckpointMismatch
    | Growth,
    Field(discriminator="event"),
]
