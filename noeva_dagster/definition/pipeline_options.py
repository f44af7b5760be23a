"""The options of a pipeline, and what follows from them alone."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
)

from noeva_dagster.definition.actions import as_step
from noeva_dagster.definition.flow_checks import (
    on_error,
)
from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.hooks import Handlers, Hooks
from noeva_dagster.definition.params import Params, Profile
from noeva_dagster.definition.service import Scheduled, Trigger
from noeva_dagster.engine.position import OnError
from noeva_dagster.engine.programs import Environment
from noeva_dagster.engine.step import Step
from noeva_dagster.model.options import Location, Name, Options, Positive, Size
from noeva_dagster.steps.write.step import Write
from noeva_dagster.tasks.notify import Notify
from noeva_dagster.tasks.task import Task

_OUTSIDE_THE_PLAN = ("version", "steps", "memory_limit")  # the last changes no result


class PipelineOptions(Options):
    name: Name
    """Letters, digits, `_` and `-`. It names the job and the asset group; Dagster sees `-` as `_`."""
    description: str | None = None
    """Shown in the UI, as are the next two."""
    owner: str | None = None
    """Who looks after the pipeline."""
    runbook: str | None = None
    """What to do when it fails: a link or a text."""
    version: Positive = 1
    """The version of the definition. `noeva plan --lock` records its plan."""
    changes: dict[int, str] = Field(default_factory=dict)
    """Version: a line on what changed in it."""
    params: Params = Field(default_factory=dict)
    """Names with defaults, set by `--set` or in Dagster's launchpad."""
    profiles: dict[Name, Profile] = Field(default_factory=dict)
    """By name, which `--profile` or `NOEVA_PROFILE` chooses."""
    dead_letters: Name | None = None
    """The name of the partitioned dead-letter asset. Without it, a bad record fails the run."""
    answers: dict[str, str] = Field(default_factory=dict)
    """Code: choice. Every [question](guides/mending.md#questions) with that code gets this answer unasked."""
    working_dir: str = "."
    """What relative paths start from. It is itself relative to the definition's folder."""
    env: Environment = Field(default_factory=dict)
    """Variables for every program that the pipeline starts."""
    max_parallel: Positive = 1
    """Independent steps at once. Above 1, each step runs in a process of its own."""
    memory_limit: Size | None = None
    """Such as `4GB`, and at least `1GB`. By default, half of the machine's memory. Rows beyond it
    [wait on disk](guides/scale.md#beyond-memory)."""
    schedule: Scheduled | None = None
    """See below."""
    trigger: Trigger | None = None
    """See below."""
    hooks: Hooks | None = None
    """See below."""
    handlers: Handlers | None = None
    """See below."""
    handler_on: Handlers | None = None
    """Another name for `handlers`."""
    steps: list[Annotated[SerializeAsAny[Step], BeforeValidator(as_step)]] = Field(min_length=1)
    """They run in the order written, where `depends` allows."""

    fixed = frozenset({"name", "dead_letters", "version", "answers"})
    templates = frozenset({"steps", "hooks", "handlers", "handler_on", "profiles"})
    prose = frozenset({"description", "owner", "runbook", "changes", "params"})

    def all_steps(self) -> Iterator[Step]:
        """Yields the steps, then the hooks and the handlers, then the trigger's checks."""
        yield from self.steps
        for _, task in self.hook_tasks():
            yield task
        if self.trigger:
            yield from self.trigger.tasks()

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.steps)

    @property
    def all_handlers(self) -> Handlers:
        return self.handlers or self.handler_on or Handlers()

    @property
    def is_service(self) -> bool:
        return bool(self.schedule or self.trigger)

    @property
    def on_failure(self) -> list[Task]:
        """The tasks that follow a failed run: the hook, then the handlers."""
        handlers = self.all_handlers.failure
        if self.hooks and self.hooks.on_failure:
            return [self.hooks.on_failure, *handlers]
        return list(handlers)

    @property
    def on_overdue(self) -> list[Task]:
        """The tasks that tell of overdue work. A handler that sends no message may be there to clean up after a run."""
        hook = self.hooks.on_failure if self.hooks else None
        return [task for task in self.on_failure if task is hook or isinstance(task, Notify)]

    def hook_tasks(self) -> Iterator[tuple[Location, Task]]:
        """Yields each hook and each handler, with the path to it in the definition."""
        groups = {"hooks": self.hooks, "handlers": self.handlers, "handler_on": self.handler_on}
        for key, group in groups.items():
            if group:
                for path, task in group.commands():
                    yield (key, *path), task

    @property
    def captures(self) -> dict[str, str]:
        """Maps each task that has an `output` to the placeholder that it gives later steps."""
        return {step.name: step.output for step in self.steps if isinstance(step, Task) and step.output}

    def captured_before(self, step: str) -> dict[str, list[str]]:
        """Returns each `output` that this step can use, with the steps that capture it."""
        before = self.graph.ancestors(step)
        if self.max_parallel == 1:
            before |= {other.name for other in self.steps[: self.graph.position(step)]}
        outputs: dict[str, list[str]] = {}
        for task, output in self.captures.items():
            if task in before:
                outputs.setdefault(output, []).append(task)
        return outputs

    @property
    def record_placeholders(self) -> set[str]:
        """The placeholders that may change what the records become, or where they go."""
        names = self.placeholders("working_dir", "env")
        for step in self.steps:
            if step.gives.is_records:
                names |= step.placeholders()
        return names

    def header_plan(self) -> dict[str, Any]:
        """Returns the part of the plan that belongs to no step. It has the names of variables, and not their values."""
        plan = {key: value for key, value in self.as_written().items() if key not in _OUTSIDE_THE_PLAN}
        if self.params:
            plan["params"] = self.params
        if self.env:
            plan["env"] = sorted(self.env)
        return plan

    def on_error(self, step: Step) -> OnError:
        return on_error(step, self.dead_letters)

    @property
    def feed_steps(self) -> list[str]:
        """The steps that write to a feed link. Only a bound pipeline knows them all."""
        return [step.name for step in self.steps if isinstance(step, Write) and step.scheme == "feed"]

    def enabled_steps(self) -> list[Step]:
        """Returns the steps that are enabled and need none that is not. The pipeline must be bound."""
        disabled = {step.name for step in self.steps if not step.enabled}
        if not disabled:
            return list(self.steps)
        return [step for step in self.steps if step.enabled and disabled.isdisjoint(self.graph.needs(step.name))]
