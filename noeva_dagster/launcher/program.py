"""What to launch, and how it ended."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from noeva_dagster.model.errors import StepError
from noeva_dagster.security.masks import Masks, Sink

KILL_AFTER_MS = 5000
STDOUT_LIMIT = 1_000_000  # characters
STDERR_KEPT = 2000  # characters

StopReason = Literal["timeout", "cancelled", "stdout_too_large"]


class StartFailed(StepError):
    """The program never ran."""


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]  # the first is a path, as `locate` gives it
    env: Mapping[str, str]  # all that it sees
    timeout_ms: int | None
    cwd: str | Path | None = None
    kill_after_ms: int = KILL_AFTER_MS
    stdin: Iterable[bytes] | None = None
    stdout: Sink | None = None  # gets each piece as it comes; without one, stdout is kept up to its limit
    stderr: Sink | None = None
    masks: Masks = field(default_factory=Masks)  # for stderr, before its end is cut off


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    signal: str | None  # the one that ended it, such as SIGKILL
    stopped: StopReason | None  # why the launcher ended it
    stdout: bytes
    stderr: str  # its end

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.stopped is None

    @property
    def stderr_tail(self) -> str | None:
        """The last line of stderr that is not blank."""
        last_line = self.stderr.strip().rpartition("\n")[2]
        return last_line.strip() or None

    def failure(self, timeout_ms: int | None) -> tuple[str, str]:
        """Returns the code and the cause of an ending that is not `ok`."""
        if self.stopped == "timeout":
            return "timeout", f"timed out after {timeout_ms} ms"
        if self.stopped == "stdout_too_large":
            return "stdout_too_large", f"printed more than {STDOUT_LIMIT:,} characters on stdout"
        if self.stopped:
            return "cancelled", "was cancelled"
        if self.signal:
            return "signal", f"was ended by {self.signal}"
        return "exit_code", f"exited with code {self.exit_code}"


def is_variable_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def allowed_environment(pass_env: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    return {name: os.environ[name] for name in pass_env if name in os.environ} | dict(env)


def locate(executable: str, env: Mapping[str, str], folder: Path) -> str:
    """Returns an absolute path. A bare name is looked for on the program's PATH, a relative path in `folder`."""
    if os.path.dirname(executable):
        path = (folder / Path(executable).expanduser()).absolute()
        if not path.is_file():
            raise StartFailed(f"cannot start {path}: no such file. Only a bare name is looked for on PATH")
        if not os.access(path, os.X_OK):
            raise StartFailed(f"cannot start {path}: it is not executable; `chmod +x` it")
        return str(path)
    if found := shutil.which(executable, path=env.get("PATH", "")):
        return os.path.abspath(found)
    as_path = f"./{executable}" if (folder / executable).is_file() else "its path"
    if "PATH" not in env:
        raise StartFailed(f"cannot find `{executable}`: PATH is not passed. Add `pass_env: [PATH]`, or write {as_path}")
    raise StartFailed(f"cannot find `{executable}` on PATH. Install it, or write {as_path}")
