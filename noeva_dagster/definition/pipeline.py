"""A pipeline in its place: its options, with the file, the folder and the home that they belong to."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from pydantic import (
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from noeva_dagster.definition.actions import actions_beside
from noeva_dagster.definition.caller_paths import with_caller_paths
from noeva_dagster.definition.filling import ANY_RUN, filled_pipeline
from noeva_dagster.definition.params import Param, with_overrides
from noeva_dagster.definition.pipeline_checks import check_pipeline
from noeva_dagster.definition.pipeline_options import PipelineOptions
from noeva_dagster.engine.protocols import keeps_state
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import DefinitionError, OptionError, nearest
from noeva_dagster.model.mistakes import explained, located
from noeva_dagster.model.options import about
from noeva_dagster.model.records import digest
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.security.masks import SHORTEST_SEALED
from noeva_dagster.security.sealed_files import SEALED
from noeva_dagster.state.home import Home
from noeva_dagster.state.step_keys import StepIdentity, StepKeys
from noeva_dagster.steps.read.step import Read


class Pipeline(PipelineOptions):
    """A list of steps, each of which is a Dagster asset."""

    _document: Document | None = PrivateAttr(None)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _home: Callable[[Path], Home] = PrivateAttr(default_factory=lambda: Home.of)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        folder = document.path.absolute().parent.resolve()
        file = folder / document.path.name
        code_folder = file if file in SEALED else folder
        try:
            with actions_beside(code_folder):
                pipeline = cls.model_validate(document.data)
        except ValidationError as error:
            raise explained(error, document) from None
        pipeline._document = document
        pipeline._folder = folder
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
        """Returns a copy whose state is elsewhere. `find` is called with the definition's folder."""
        moved = self.model_copy()
        moved._home = find
        return moved

    @property
    def defaults(self) -> dict[str, Param]:
        """The default of each param, under the chosen profile."""
        profile = self.home.profile
        if profile is None:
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
        """The folder of the modules and files that the definition names. A seal stands for its own folder."""
        return self.file if self.file and self.is_sealed else self._folder

    @property
    def shown_prose(self) -> dict[str, str]:
        """The description, the owner and the runbook, as far as they are written and may be shown."""
        if self.is_sealed:
            return {}
        written = {"description": self.description, "owner": self.owner, "runbook": self.runbook}
        return {key: text for key, text in written.items() if text}

    def purpose(self, step: Step) -> str:
        """Returns the step's description if it may be shown, and otherwise the first line of its action's."""
        if step.description and not self.is_sealed:
            return step.description
        about_the_action = type(step).__doc__ or ""
        return about_the_action.partition("\n")[0]

    def sealed_texts(self, step: Step) -> list[str]:
        """Returns the texts of a sealed definition that must not show in this step's messages."""
        if not self.is_sealed:
            return []
        settings = [*self.params.values(), *self.env.values()]
        for profile in self.profiles.values():
            settings.extend(profile.params.values())
        texts = [*step.texts(), *map(str, settings)]
        public_names = {*self.graph.steps, step.action}
        return [text for text in texts if len(text) >= SHORTEST_SEALED and text not in public_names]

    def step_keys(self, home: Home) -> StepKeys:
        def location(step: Step) -> str | None:
            return digest(step.from_ or "") if isinstance(step, Read) else None

        steps = [
            StepIdentity(step.name, step.action, step.renamed_from, location(step), keeps_state(step))
            for step in self.steps
        ]
        return StepKeys(home.operations, self.name, steps)

    def bind(
        self, params: Mapping[str, Param] | None = None, run: Mapping[str, str] = ANY_RUN, caller: Path | None = None
    ) -> "Pipeline":
        """Returns a checked copy with its placeholders filled.

        A path that starts with one of `params` is relative to the folder `caller`.
        """
        overrides = dict(params or {})
        for name in overrides:
            if name not in self.params:
                raise DefinitionError(f"`{self.name}` has no param `{name}`; {nearest(name, self.params)}")
        try:
            bound = filled_pipeline(self, with_overrides(self.defaults, overrides), run)
            self._verify(bound)
        except (OptionError, ValidationError) as error:
            raise explained(error, self._document) from None
        for position, written in enumerate(self.steps):
            bound.steps[position] = with_caller_paths(written, bound.steps[position], overrides, caller)
        bound._document = self._document
        bound._folder = self._folder
        bound._home = self._home
        return bound

    def _verify(self, bound: "Pipeline") -> None:
        """Lets each step and task check the code and the files that it names."""
        for position, step in enumerate(bound.steps):
            with about("steps", position):
                step.verify(self.code_folder)
        for path, task in self.hook_tasks():
            with about(*path):
                task.verify(self.code_folder)
        if bound.trigger:
            for task in bound.trigger.tasks():
                with about("trigger"):
                    task.verify(self.code_folder)

    def completed(
        self, name: str, values: Mapping[str, object], overrides: Mapping[str, Param], caller: Path | None
    ) -> Step:
        """Fills a step that waited for captured outputs. It starts from what was written, so no value is read twice."""
        written = self.graph.steps[name]
        try:
            with located("steps", self.graph.position(name)):
                return with_caller_paths(written, written.filled(values), overrides, caller)
        except OptionError as error:
            raise explained(error, self._document) from None

    @model_validator(mode="after")
    def _check_with_default_params(self, info: ValidationInfo) -> Self:
        is_as_written = info.context is None  # and not a copy that is being filled
        if is_as_written:
            check_pipeline(self)
        return self
