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
    held, within_line = b"", False
    undeclared: list[str] = []

    def take(line: bytes) -> None:
        name, _, value = line.removeprefix(_START).rstrip(b"\r\n").decode(errors="replace").partition("=")
        if name not in declared:
            undeclared.append(cut(name, 40))
        elif "\0" in value:
            raise StepError(f"the value exported as {name} holds a NUL, which a variable cannot")
        else:
            found[name] = value
            context.run.secrets.masks.add([value])
            context.masks.add([value])

    def add(piece: bytes) -> None:
        nonlocal held, within_line
        data, held = held + piece, b""
        while data:
            if not within_line and _START.startswith(data[: len(_START)]):
                line, ended, data = data.partition(b"\n")
                if len(line) > OUTPUT_LIMIT:
                    raise StepError(f"a `::set-env` line is over {OUTPUT_LIMIT:,} bytes")
                held = b"" if ended else line
                if ended:
                    take(line)
            else:
                end = data.find(b"\n:") + 1 or len(data)
                sink(data[:end])
                within_line, data = not data[:end].endswith(b"\n"), data[end:]

    yield add
    (take if held.startswith(_START) else sink)(held)
    unset = [name for name in declared if name not in found]
    if undeclared and unset:
        # One of the two is probably misspelt, and later tasks would go on with an old value.
        raise StepError(f"the command sets `{undeclared[0]}`, which `exports` does not name, and not `{unset[0]}`")
    for name in undeclared:
        context.warn(f"`::set-env {name}` is ignored, since `exports` does not name it")
