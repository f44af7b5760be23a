"""`::set-env NAME=value` lines, taken out of a command's stdout before anything else sees it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.errors import StepError, cut
from noeva_dagster.security.masks import Sink
from noeva_dagster.tasks.task import OUTPUT_LIMIT

_START = b"::set-env "


@contextmanager
def intercepted(declared: Collection[str], found: dict[str, str], sink: Sink, context: StepContext) -> Iterator[Sink]:
    """Yields a sink for stdout. It puts the declared exports in `found`, and passes all other output on to `sink`."""
    undeclared: list[str] = []

    def export(line: bytes) -> None:
        assignment = line.removeprefix(_START).rstrip(b"\r\n").decode(errors="replace")
        name, _, value = assignment.partition("=")
        if name not in declared:
            undeclared.append(cut(name, 40))
        elif "\0" in value:
            raise StepError(f"the value exported as {name} holds a NUL, which a variable cannot")
        else:
            found[name] = value
            context.run.secrets.masks.add([value])
            context.masks.add([value])

    splitter = _ExportSplitter(export, sink)
    yield splitter.add
    splitter.finish()

    unset = [name for name in declared if name not in found]
    if undeclared and unset:
        # One of the two is probably misspelt, and later tasks would go on with an old value.
        raise StepError(f"the command sets `{undeclared[0]}`, which `exports` does not name, and not `{unset[0]}`")
    for name in undeclared:
        context.warn(f"`::set-env {name}` is ignored, since `exports` does not name it")


class _ExportSplitter:
    """Splits a stream, which may be cut anywhere, into its `::set-env` lines and all the rest."""

    def __init__(self, export: Sink, other: Sink) -> None:
        self._export = export
        self._other = other
        self._held = b""  # an unfinished line that is an export, or may yet become one
        self._is_at_line_start = True

    def add(self, piece: bytes) -> None:
        data = self._held + piece
        self._held = b""
        while data:
            may_be_export = self._is_at_line_start and _START.startswith(data[: len(_START)])
            data = self._take_export(data) if may_be_export else self._pass_on(data)

    def finish(self) -> None:
        if self._held.startswith(_START):
            self._export(self._held)
        else:
            self._other(self._held)

    def _take_export(self, data: bytes) -> bytes:
        """Takes the first line, or holds it if it is unfinished. Returns the rest."""
        line, line_end, rest = data.partition(b"\n")
        if len(line) > OUTPUT_LIMIT:
            raise StepError(f"a `::set-env` line is over {OUTPUT_LIMIT:,} bytes")
        if line_end:
            self._export(line)
        else:
            self._held = line
        return rest

    def _pass_on(self, data: bytes) -> bytes:
        """Passes on all that comes before the next line that starts with a colon. Returns the rest."""
        line_end = data.find(b"\n:")
        end = len(data) if line_end < 0 else line_end + 1
        passed = data[:end]
        self._other(passed)
        self._is_at_line_start = passed.endswith(b"\n")
        return data[end:]
