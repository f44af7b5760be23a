"""Tasks that are a child process: what it sees, and where its output goes."""

import os
import shutil
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.launcher.program import Finished, Program, allowed_environment, locate
from noeva_dagster.model.errors import StepError, cut
from noeva_dagster.model.options import Text
from noeva_dagster.security.masks import Sink
from noeva_dagster.security.vault import EXPORTS
from noeva_dagster.tasks.task import Task

# Windows starts nothing without SYSTEMROOT.
_ALWAYS_PASSED = ("PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "SYSTEMROOT")
_LOGGED = 1_000_000  # bytes of one stream
_LONGEST_LINE = 1 << 16  # bytes


class LaunchedTask(ProgramStep, Task):
    working_dir: Text | None = None
    """By default the pipeline's."""

    fixed = Task.fixed

    def folder(self, context: StepContext) -> Path:
        folder = context.path(self.working_dir or ".")
        if not folder.is_dir():
            raise StepError(f"the working folder {folder} does not exist")
        return folder

    def launch(
        self,
        argv: Sequence[str],
        context: StepContext,
        stdout: Sink,
        stdin: Iterable[bytes] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Finished:
        run = context.run
        folder = self.folder(context)
        shared = {**_inherited(), **run.secrets.read(EXPORTS), **run.tasks.env, **run.tasks.task_env}
        env = self.environment(shared, context) | dict(variables or {})
        with self.bundled(folder, context), Transcript(context) as stderr:
            program = Program(
                argv=[locate(argv[0], env, folder), *argv[1:]],
                env=env,
                timeout_ms=self.limit_ms or None,
                cwd=folder,
                kill_after_ms=self.kill_after_ms,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr.add,
                masks=run.secrets.masks,
            )
            return run.tasks.launcher.launch(program)

    def failure(self, ended: Finished) -> str:
        _code, cause = ended.failure(self.limit_ms)
        return f"{cause}: {cut(ended.stderr_tail, 500)}" if ended.stderr_tail else cause


def _inherited() -> dict[str, str]:
    locale_names = [name for name in os.environ if name.startswith("LC_")]
    env = allowed_environment([*_ALWAYS_PASSED, *locale_names], {})
    path = env.setdefault("PATH", os.defpath)
    if not shutil.which("noeva", path=path):  # started from a virtual environment that is not active
        env["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    return env


class Transcript:
    """Logs a stream as it comes: the whole lines of each piece as one entry, so that a talkative program is cheap."""

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._unfinished = b""
        self._logged = 0

    def __enter__(self) -> "Transcript":
        return self

    def __exit__(self, *_: object) -> None:
        self._say(self._unfinished)

    def add(self, piece: bytes) -> None:
        if self._logged <= _LOGGED:
            lines, _, self._unfinished = (self._unfinished + piece).rpartition(b"\n")
            self._say(lines)
            if len(self._unfinished) > _LONGEST_LINE:
                self.add(b"\n")

    def _say(self, lines: bytes) -> None:
        if lines.strip() and self._logged <= _LOGGED:
            self._context.say(lines.replace(b"\r\n", b"\n").decode(errors="replace").rstrip())
            self._logged += len(lines)
            if self._logged > _LOGGED:
                self._context.say(f"(output beyond {_LOGGED:,} bytes is not logged)")
