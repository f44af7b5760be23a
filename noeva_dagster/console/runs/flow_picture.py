"""Where each step of a run stands in its picture, and which counts it shows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from noeva_dagster.definition.graph import Graph
from noeva_dagster.model.errors import counted
from noeva_dagster.model.records import Kind, step_of
from noeva_dagster.state.summary import StepReport

# These are in pixels.
_BOX_WIDTH = 260
_HEADING_HEIGHT = 40
_LINE_HEIGHT = 22
_GAP = 34
_MARGIN = 1

_SET_ASIDE = {"dead_letters": "refused", "caught": "caught", "filtered": "filtered out", "merged": "merged"}


@dataclass(frozen=True)
class BoxCount:
    name: str  # as the records page knows it
    number: int
    words: str


@dataclass
class StepBox:
    report: StepReport
    counts: list[BoxCount]
    x: float = 0
    y: float = 0
    width: int = _BOX_WIDTH
    height: int = 0


@dataclass(frozen=True)
class FlowPicture:
    boxes: list[StepBox]
    curves: list[str]  # SVG paths
    width: int
    height: int


def picture_of(graph: Graph, reports: Sequence[StepReport]) -> FlowPicture:
    boxes = {}
    for report in reports:
        if report.name in graph.steps and graph.kind(report.name).is_records:
            boxes[report.name] = StepBox(report, _counts(graph, report))

    levels = _levels(graph, boxes)
    widest = max(map(len, levels), default=1)
    width = widest * (_BOX_WIDTH + _GAP) - _GAP + 2 * _MARGIN
    top = _MARGIN
    for level in levels:
        lines = max(1, *(len(box.counts) for box in level))
        height = _HEADING_HEIGHT + _LINE_HEIGHT * lines
        for position, box in enumerate(level):
            boxes_from_centre = position - len(level) / 2
            box.x = width / 2 + boxes_from_centre * (_BOX_WIDTH + _GAP) + _GAP / 2
            box.y = top
            box.height = height
        top += height + _GAP

    curves = []
    for name, box in boxes.items():
        curves += [_curve(boxes[upstream], box) for upstream in _upstream(graph, name, boxes)]
    return FlowPicture(list(boxes.values()), curves, width, height=top - _GAP + _MARGIN)


def _upstream(graph: Graph, name: str, shown: Collection[str]) -> list[str]:
    return [step for step in map(step_of, graph.inputs(name)) if step in shown]


def _levels(graph: Graph, boxes: Mapping[str, StepBox]) -> list[list[StepBox]]:
    """Arranges the boxes from top to bottom, each one level below the lowest that it reads."""
    depths: dict[str, int] = {}
    upstream_first = sorted(boxes, key=lambda name: len(graph.lineage(name)))
    for name in upstream_first:
        depths[name] = max((depths[upstream] + 1 for upstream in _upstream(graph, name, boxes)), default=0)
    by_depth = defaultdict(list)
    for name, box in boxes.items():
        by_depth[depths[name]].append(box)
    return [by_depth[depth] for depth in sorted(by_depth)]


def _curve(upper: StepBox, lower: StepBox) -> str:
    x1 = upper.x + _BOX_WIDTH / 2
    y1 = upper.y + upper.height
    x2 = lower.x + _BOX_WIDTH / 2
    y2 = lower.y
    return f"M{x1},{y1} C{x1},{y2} {x2},{y1} {x2},{y2}"


def _counts(graph: Graph, report: StepReport) -> list[BoxCount]:
    if report.status == "skipped":
        return []
    counts_files = graph.kind(report.name) is Kind.FILES and "files_out" not in report.figures
    noun = "file" if counts_files else "record"

    words_in = f"{counted(report.records_in, noun)} in"
    files_in = report.figures.get("files_in")
    if files_in is not None:
        words_in += f", from {counted(files_in, 'file')}"
    counts = [BoxCount("in", report.records_in, words_in)]

    for name, words in _SET_ASIDE.items():
        number = getattr(report, name)
        if number:
            counts.append(BoxCount(name, number, f"− {number:,} {words}"))

    words_out = f"{counted(report.records_out, noun)} out"
    files_out = report.figures.get("files_out")
    if files_out is not None:
        words_out += f", as {counted(files_out, 'file')}"
    return [*counts, BoxCount("out", report.records_out, words_out)]
