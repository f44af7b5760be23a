"""Where each step of a run stands in its picture, and which counts it shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from noeva_dagster.definition.graph import Graph
from noeva_dagster.model.errors import counted
from noeva_dagster.model.records import Kind, step_of
from noeva_dagster.state.summary import StepReport

_WIDTH, _HEAD, _LINE, _GAP = 260, 40, 22, 34  # pixels
_ASIDE = {"dead_letters": "refused", "caught": "caught", "filtered": "filtered out", "merged": "merged"}


@dataclass
class Box:
    report: StepReport
    counts: list[tuple[str, int, str]]  # which, how many, and in what words
    x: float = 0
    y: float = 0
    width: int = _WIDTH
    height: int = 0


@dataclass
class Diagram:
    boxes: list[Box]
    curves: list[str]  # SVG paths
    width: int
    height: int


def diagram_of(graph: Graph, steps: Sequence[StepReport]) -> Diagram:
    """Top to bottom, each step one level below the last that it reads."""
    shown = (step for step in steps if step.name in graph.steps and graph.kind(step.name).is_records)
    boxes = {step.name: Box(step, list(_counts(graph, step))) for step in shown}
    above = {name: [each for each in map(step_of, graph.inputs(name)) if each in boxes] for name in boxes}
    depths: dict[str, int] = {}
    for name in sorted(boxes, key=lambda name: len(graph.lineage(name))):
        depths[name] = max((depths[earlier] + 1 for earlier in above[name]), default=0)
    levels = [[boxes[name] for name in boxes if depths[name] == depth] for depth in sorted({*depths.values()})]
    width, top = max(map(len, levels), default=1) * (_WIDTH + _GAP) - _GAP + 2, 1
    for level in levels:
        height = _HEAD + _LINE * max(1, *(len(box.counts) for box in level))
        for place, box in enumerate(level):
            box.x, box.y = width / 2 + (place - len(level) / 2) * (_WIDTH + _GAP) + _GAP / 2, top
            box.height = height
        top += height + _GAP
    curves = [_curve(boxes[earlier], box) for name, box in boxes.items() for earlier in above[name]]
    return Diagram(list(boxes.values()), curves, width, top - _GAP + 1)


def _curve(upper: Box, lower: Box) -> str:
    (x1, y1), (x2, y2) = (upper.x + _WIDTH / 2, upper.y + upper.height), (lower.x + _WIDTH / 2, lower.y)
    return f"M{x1},{y1} C{x1},{y2} {x2},{y1} {x2},{y2}"


def _counts(graph: Graph, report: StepReport) -> Iterator[tuple[str, int, str]]:
    if report.status == "skipped":
        return
    noun = "file" if graph.kind(report.name) is Kind.FILES and "files_out" not in report.figures else "record"
    files_in, files_out = (report.figures.get(key) for key in ("files_in", "files_out"))
    origin = "" if files_in is None else f", from {counted(files_in, 'file')}"
    yield "in", report.records_in, f"{counted(report.records_in, noun)} in{origin}"
    for key, words in _ASIDE.items():
        if count := getattr(report, key):
            yield key, count, f"− {count:,} {words}"
    form = "" if files_out is None else f", as {counted(files_out, 'file')}"
    yield "out", report.records_out, f"{counted(report.records_out, noun)} out{form}"
