"""The options of every action that starts a program."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import Step
from noeva_dagster.launcher.folders import remove_folder
from noeva_dagster.launcher.launch import removed_afterwards
from noeva_dagster.launcher.program import KILL_AFTER_MS, allowed_environment, is_variable_name
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Count, Options, Text, Value, as_list
from noeva_dagster.model.records import digest
from noeva_dagster.security.sealed_files import SEALED, attachment


def _variable(name: str) -> str:
    if not is_variable_name(name):
        raise OptionError(f"`{name}` is not a variable's name, which holds letters, digits and `_`, and no digit first")
    return name


def _same_names(written: Any) -> Any:
    return written if isinstance(written, dict) else {str(name): name for name in as_list(written)}


Variable = Annotated[str, AfterValidator(_variable)]
Environment = dict[Variable, Value]
_MARK = ".noeva-bundle"


class Bundle(Options):
    """A folder that is laid out read-only while the step runs, and removed afterwards."""

    from_: Text = Field(validation_alias="from", serialization_alias="from")
    """Relative to the definition. It is sealed with it."""
    to: Text
    """Where the program finds it. It must not exist."""

    fixed = frozenset({"from_"})

    @contextmanager
    def laid_out(self, folder: Path, context: StepContext) -> Iterator[None]:
        target = folder / Path(self.to).expanduser()
        files = attachment(self.from_, context.run.paths.code)
        with context.run.home.lock(f".bundle-{digest(str(target))}"):
            if (target / _MARK).exists():  # left by a machine that lost power
                remove_folder(str(target))
            try:
                target.mkdir(mode=0o700, parents=True)
            except FileExistsError:
                raise StepError(f"the bundle cannot be laid out at {target}, which exists") from None
            with removed_afterwards(target, context.warn):
                (target / _MARK).touch(0o400)
                for name, file in files.items():
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    (target / name).write_bytes(file.content)
                    (target / name).chmod(0o500 if file.executable else 0o400)
                for made in [*filter(Path.is_dir, target.rglob("*")), target]:
                    made.chmod(0o500)
                yield


class ProgramStep(Step):
    pass_env: list[Variable] = Field(default_factory=list)
    """Variables of the worker that the program sees, if they are set."""
    env: Environment = Field(default_factory=dict)
    """Variable: value. These win over the header's `env`."""
    secrets: Annotated[
        dict[Variable, Text], BeforeValidator(_same_names, json_schema_input_type=dict[str, str] | list[str])
    ] = Field(default_factory=dict)
    """Variable: vault name, or a list of names that are both. Only this program gets them."""
    bundle: Bundle | None = None
    """See below."""
    kill_after_ms: Count = KILL_AFTER_MS
    """Between SIGTERM and SIGKILL, which go to the whole process group."""

    def environment(self, shared: Mapping[str, str], context: StepContext) -> dict[str, str]:
        secrets = {variable: context.run.secrets.get(name) for variable, name in self.secrets.items()}
        return allowed_environment(self.pass_env, {**shared, **self.env, **secrets})

    def bundled(self, folder: Path, context: StepContext) -> AbstractContextManager[None]:
        return self.bundle.laid_out(folder, context) if self.bundle else nullcontext()

    def attachments(self) -> list[str]:
        return [self.bundle.from_] if self.bundle else []

    def verify(self, folder: Path) -> None:
        if self.bundle and folder not in SEALED and not (folder / Path(self.bundle.from_).expanduser()).is_dir():
            raise OptionError(f"{folder / self.bundle.from_} is not a folder", "bundle", "from")

    def as_written(self) -> dict[str, Any]:
        return super().as_written() | ({"env": sorted(self.env)} if self.env else {})
