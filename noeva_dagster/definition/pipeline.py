"""The definition model, the same from YAML and from Python."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from noeva_dagster.definition.actions import actions_beside, as_step
from noeva_dagster.definition.caller_paths import with_caller_paths
from noeva_dagster.definition.flow_checks import (
    check_answers,
    check_deliveries,
    check_inflows,
    check_refusals,
    on_error,
)
from noeva_dagster.definition.graph import Graph, dagster_name
from noeva_dagster.definition.hooks import VARIABLES, YIELDING_VARIABLES, Handlers, Hooks
from noeva_dagster.definition.params import Param, Params, Profile, with_overrides
from noeva_dagster.definition.service import Scheduled, Trigger
from noeva_dagster.engine.memory import LEAST_LIMIT
from noeva_dagster.engine.position import OnError
from noeva_dagster.engine.programs import Environment
from noeva_dagster.engine.protocols import keeps_state
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import DefinitionError, OptionError, nearest
from noeva_dagster.model.mistakes import explained, located
from noeva_dagster.model.options import Location, Name, Options, Positive, Size, about, byte_count
from noeva_dagster.model.placeholders import BUILT_IN
from noeva_dagster.model.records import digest
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.security.sealed_files import SEALED
from noeva_dagster.state.home import Home
from noeva_dagster.state.step_keys import StepIdentity, StepKeys
from noeva_dagster.steps.read.step import Read
from noeva_dagster.steps.write.step import Write
from noeva_dagster.tasks.notify import Notify
from noeva_dagster.tasks.task import Task

_DECIDED_AT_THE_START = ("enabled", "continue_on_error", "on_error")
_OUTSIDE_THE_PLAN = ("version", "steps", "memory_limit")  # the last changes no result
_ANY_RUN = {"run_id": "00000000-0000-0000-0000-000000000000", "run_date": "2000-01-01", "pipeline_dir": "/"}


class Pipeline(Options):
    """A list of steps, each of which is a Dagster asset."""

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
    _document: Document | None = PrivateAttr(None)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _home: Callable[[Path], Home] = PrivateAttr(default_factory=lambda: Home.of)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        folder = document.path.absolute().parent.resolve()
        try:
            with actions_beside(file if (file := folder / document.path.name) in SEALED else folder):
                pipeline = cls.model_validate(document.data)
        except ValidationError as error:
            raise explained(error, document) from None
        pipeline._document, pipeline._folder = document, folder
        return pipeline

    @property
    def document(self) -> Document | None:
        return self._document

    @property
    def folder(self) -> Path:
        """The definition's folder. For a pipeline built in Python, the folder that was current then."""
        return self._folder

    @property
    def home(self) -> Home:
        return self._home(self._folder)

    @property
    def home_finder(self) -> Callable[[Path], Home]:
        return self._home

    def in_home(self, find: Callable[[Path], Home]) -> Self:
        """A copy whose state is elsewhere. `find` is given the definition's folder."""
        moved = self.model_copy()
        moved._home = find
        return moved

    @property
    def defaults(self) -> dict[str, Param]:
        """Of its params, under the chosen profile."""
        if (profile := self.home.profile) is None:
            return self.params
        if profile not in self.profiles:
            raise DefinitionError(f"`{self.name}` has no profile `{profile}`; {nearest(profile, self.profiles)}")
        return self.params | self.profiles[profile].params

    @property
    def file(self) -> Path | None:
        return self._folder / self._document.path.name if self._document else None

    @property
    def is_sealed(self) -> bool:
        return self.file in SEALED

    @property
    def code_folder(self) -> Path:
        """Where the modules and the files that the definition names are found."""
        return self.file if self.file and self.is_sealed else self._folder

    @property
    def shown_prose(self) -> dict[str, str]:
        written = {"description": self.description, "owner": self.owner, "runbook": self.runbook}
        return {key: text for key, text in written.items() if text and not self.is_sealed}

    def purpose(self, step: Step) -> str:
        return (
            step.description
            if step.description and not self.is_sealed
            else (type(step).__doc__ or "").partition("\n")[0]
        )

    def sealed_texts(self, step: Step) -> list[str]:
        """What must not show in this step's messages. Shorter texts are words that any message may hold."""
        settings: list[Mapping[str, object]] = [
            self.params,
            self.env,
            *(each.params for each in self.profiles.values()),
        ]
        texts = [*step.texts(), *(str(value) for each in settings for value in each.values())] if self.is_sealed else []
        return [text for text in texts if len(text) > 7 and text not in (*self.graph.steps, step.action)]

    def all_steps(self) -> Iterator[Step]:
        """With the hooks, the handlers and the trigger's checks."""
        yield from self.steps
        yield from (task for _, task in self._hooks())
        yield from self.trigger.tasks() if self.trigger else ()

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
        return [*filter(None, [(self.hooks or Hooks()).on_failure]), *self.all_handlers.failure]

    @property
    def on_overdue(self) -> list[Task]:
        """The other handlers of a failure may be there to clean up after a run."""
        hook = (self.hooks or Hooks()).on_failure
        return [task for task in self.on_failure if task is hook or isinstance(task, Notify)]

    def _hooks(self) -> Iterator[tuple[Location, Task]]:
        for key in ("hooks", "handlers", "handler_on"):
            if tasks := getattr(self, key):
                yield from (((key, *path), task) for path, task in tasks.commands())

    @property
    def captures(self) -> dict[str, str]:
        """By task, the placeholder that it gives later steps."""
        return {step.name: step.output for step in self.steps if isinstance(step, Task) and step.output}

    def captured_before(self, step: str) -> dict[str, list[str]]:
        """Each `output` that this step can use, and the steps that capture it."""
        before = self.graph.ancestors(step)
        if self.max_parallel == 1:
            before |= {other.name for other in self.steps[: self.graph.position(step)]}
        outputs: dict[str, list[str]] = {}
        for name in filter(before.__contains__, self.captures):
            outputs.setdefault(self.captures[name], []).append(name)
        return outputs

    @property
    def record_placeholders(self) -> set[str]:
        """Those that may change what its records become, or where they go."""
        of_steps = (step.placeholders() for step in self.steps if step.gives.is_records)
        return self.placeholders("working_dir", "env").union(*of_steps)

    def step_keys(self, home: Home) -> StepKeys:
        def location(step: Step) -> str | None:
            return digest(step.from_ or "") if isinstance(step, Read) else None

        steps = [
            StepIdentity(step.name, step.action, step.renamed_from, location(step), keeps_state(step))
            for step in self.steps
        ]
        return StepKeys(home.operations, self.name, steps)

    def header_plan(self) -> dict[str, Any]:
        plan = {key: value for key, value in self.as_written().items() if key not in _OUTSIDE_THE_PLAN}
        return plan | {key: value for key, value in {"params": self.params, "env": sorted(self.env)}.items() if value}

    def on_error(self, step: Step) -> OnError:
        return on_error(step, self.dead_letters)

    def bind(
        self, params: Mapping[str, Param] | None = None, run: Mapping[str, str] = _ANY_RUN, caller: Path | None = None
    ) -> "Pipeline":
        """A checked copy with its placeholders filled. A path that starts with one of `params` is `caller`'s."""
        given = dict(params or {})
        for name in given.keys() - self.params.keys():
            raise DefinitionError(f"`{self.name}` has no param `{name}`; {nearest(name, self.params)}")
        try:
            bound = self._filled(with_overrides(self.defaults, given), run)
            bound._document, bound._folder, bound._home = self._document, self._folder, self._home
            for position, (written, step) in enumerate(zip(self.steps, bound.steps, strict=True)):
                bound.steps[position] = with_caller_paths(written, step, given, caller)
                with about("steps", position):
                    step.verify(self.code_folder)
            for path, task in self._hooks():
                with about(*path):
                    task.verify(self.code_folder)
            for task in bound.trigger.tasks() if bound.trigger else ():
                with about("trigger"):
                    task.verify(self.code_folder)
        except (OptionError, ValidationError) as error:
            raise explained(error, self._document) from None
        return bound

    def completed(
        self, name: str, values: Mapping[str, object], given: Mapping[str, Param], caller: Path | None
    ) -> Step:
        """A step that waited for captured outputs, filled from what was written so that no value is read twice."""
        written = self.graph.steps[name]
        try:
            with located("steps", self.graph.position(name)):
                return with_caller_paths(written, written.filled(values), given, caller)
        except OptionError as error:
            raise explained(error, self._document) from None

    def _filled(self, params: Mapping[str, Param], run: Mapping[str, str]) -> "Pipeline":
        values, steps = {**params, **run}, []
        outputs = {output: name for name, output in self.captures.items()}
        for position, step in enumerate(self.steps):
            with located("steps", position):
                usable = self.captured_before(step.name) if outputs else {}
                for name in step.placeholders() & outputs.keys() - usable.keys():
                    raise OptionError(f"`{name}` is captured by `{outputs[name]}`, which this step does not follow")
                for option in _DECIDED_AT_THE_START:
                    if step.placeholders(option) & outputs.keys():
                        raise OptionError("is decided before the run, so it cannot hold a captured output", option)
                steps.append(step.filled(values, usable))
        for path, task in self._hooks():
            with located(*path):
                task.filled(values, [*VARIABLES, *YIELDING_VARIABLES, *outputs])
        profiles = {name: Profile() for name in self.profiles}  # its params are settled
        bound = self.filled(values).model_copy(update={"steps": steps, "params": params, "profiles": profiles})
        check_refusals(bound.graph, self.dead_letters)
        alone = next((step for step in steps if isinstance(step, Task) and step.one_process), None)
        if alone and bound.max_parallel > 1:
            raise OptionError(f"must be 1, because `{alone.action}` steps share one process", "max_parallel")
        if bound.memory_limit and byte_count(bound.memory_limit) < byte_count(LEAST_LIMIT):
            raise OptionError(f"must be at least {LEAST_LIMIT}", "memory_limit")
        return bound

    @model_validator(mode="after")
    def _check_with_default_params(self, info: ValidationInfo) -> Self:
        if info.context is None:
            self._check_names()
            if self.handlers and self.handler_on:
                raise OptionError("is another name for `handlers`; give one of them", "handler_on")
            if self.trigger:
                self._check_trigger(self.trigger)
            check_answers(self.graph, self.answers)
            check_inflows(self.graph)
            check_deliveries(self.graph)
            self._filled(self.params, _ANY_RUN)
            self._check_profiles()
        return self

    def _check_names(self) -> None:
        for name in self.params:
            if name in BUILT_IN or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
                why = "it is built in" if name in BUILT_IN else "use a letter or `_`, then those, digits or `-`"
                raise OptionError(f"`{name}` cannot be the name of a param; {why}", "params", name)
        if dagster_name(self.dead_letters or "") in map(dagster_name, self.graph.steps):
            raise OptionError(f"duplicate name: there is already a step `{self.dead_letters}`", "dead_letters")
        for name, output in self.captures.items():
            if output in (*self.params, *BUILT_IN, *VARIABLES):
                raise self.graph.mistake(name, f"`{output}` is a placeholder already", "output")

    def _check_trigger(self, trigger: Trigger) -> None:
        reads = [step.name for step in self.steps if isinstance(step, Read)]
        for name in trigger.files:
            if name not in reads:
                raise OptionError(f"`{name}` is no `read` step; {nearest(name, reads)}", "trigger", "files")
        if trigger.expect_every and not self.on_overdue:
            raise OptionError("alerts nobody without an `on_failure` hook", "trigger", "expect_every")

    def _check_profiles(self) -> None:
        for name, profile in self.profiles.items():
            for param in profile.params.keys() - self.params.keys():
                message = f"the pipeline has no param `{param}`; {nearest(param, self.params)}"
                raise OptionError(message, "profiles", name, "params", param)
            try:
                with located():
                    self._filled(self.params | profile.params, _ANY_RUN)
            except OptionError as error:
                raise OptionError(f"with the profile `{name}`: {error}", *error.path) from None

    @property
    def feed_steps(self) -> list[str]:
        """Of a bound pipeline."""
        return [step.name for step in self.steps if isinstance(step, Write) and step.scheme == "feed"]

    def enabled_steps(self) -> list[Step]:
        """Of a bound pipeline."""
        off = {step.name for step in self.steps if not step.enabled}
        return [step for step in self.steps if step.enabled and not (off and off & self.graph.needs(step.name))]
