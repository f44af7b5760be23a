"""What must hold between the steps of a pipeline, once their params are filled."""

from collections.abc import Collection, Mapping

from noeva_dagster.definition.graph import Graph
from noeva_dagster.engine.position import OnError
from noeva_dagster.engine.protocols import Asking, Delivery, MakesFiles, takes_only_new
from noeva_dagster.engine.step import Inflow, Step
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.mistakes import located
from noeva_dagster.model.records import CATCH_STREAM, Kind, step_of


def on_error(step: Step, dead_letters: str | None) -> OnError:
    """Returns what becomes of the records that this step refuses."""
    if step.on_error:
        return step.on_error
    return "dead_letter" if dead_letters else "fail"


def check_refusals(graph: Graph, dead_letters: str | None) -> None:
    """Checks that the records which each step refuses have somewhere to go."""
    for step in graph.steps.values():
        if step.on_error == "dead_letter" and not dead_letters:
            raise graph.mistake(step.name, "needs `dead_letters` in the pipeline's header", "on_error")
        if step.max_dead_letters is not None and on_error(step, dead_letters) != "dead_letter":
            raise graph.mistake(step.name, "this step makes no dead letters", "max_dead_letters")
        if step.on_error == "catch":
            _check_catch(graph, step)
        for stream in graph.streams_followed(step.name):
            if stream.endswith(CATCH_STREAM) and graph.steps[step_of(stream)].on_error != "catch":
                raise graph.mistake(step.name, f"`{step_of(stream)}` does not have `on_error: catch`", "depends")


def _check_catch(graph: Graph, step: Step) -> None:
    if step.refuses is Kind.NOTHING:
        raise graph.mistake(step.name, f"`{step.action}` refuses no record, so it catches none", "on_error")
    if step.enabled and not _is_read(step.name + CATCH_STREAM, graph):
        message = f"caught records would be lost: no enabled step depends on `{step.name}{CATCH_STREAM}`"
        raise graph.mistake(step.name, message, "on_error")


def _is_read(stream: str, graph: Graph) -> bool:
    return any(graph.steps[name].enabled and stream in graph.inputs(name) for name in graph.readers(stream))


def check_answers(graph: Graph, answers: Mapping[str, str]) -> None:
    questions: dict[str, Collection[str]] = {}
    for step in graph.steps.values():
        if isinstance(step, Asking):
            questions.update(step.questions)
    for code, choice in answers.items():
        if code not in questions:
            raise OptionError(f"no step here asks `{code}`; {nearest(code, questions)}", "answers", code)
        if choice not in questions[code]:
            raise OptionError(f"`{choice}` is no choice here; {nearest(choice, questions[code])}", "answers", code)


def check_inflows(graph: Graph) -> None:
    """Lets each step check the steps before it."""
    for step in graph.steps.values():
        before = [graph.steps[name] for name in graph.lineage(step.name)]
        path = next(graph.paths_of_new_files(step.name), None)
        why_only_new = _gives_only_new(path[0]) if path else None
        with located("steps", graph.position(step.name)):
            step.check_inflow(Inflow(before, why_only_new))


def check_deliveries(graph: Graph) -> None:
    """Refuses a delivery that would replace a whole file by one made from the new files alone.

    It needs the steps as written, where a placeholder still shows that a name differs from run to run.
    """
    for step in graph.steps.values():
        if not (isinstance(step, Delivery) and step.replaces_deliveries):
            continue
        for path in graph.paths_of_new_files(step.name):
            pooling = [earlier for earlier in path if isinstance(earlier, MakesFiles) and earlier.pools_files]
            if pooling:
                raise graph.mistake(
                    step.name,
                    f"{_gives_only_new(path[0])}, and `{pooling[0].name}` does not name its files after "
                    "them, so a delivery made from the new files alone would replace the earlier one. Name the "
                    "files after their input, put a `merge` in between, or say `if_exists`",
                )


def _gives_only_new(step: Step) -> str:
    if takes_only_new(step):
        return f"`{step.name}` takes only new files"
    return f"`{step.name}` gives only new rows"
