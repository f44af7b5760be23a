"""Takes a step's result over from the run before, where working it out again could only give the same.

A result has a token, which it keeps for as long as it is taken over. A step's input is the same if its tokens are, or
for files if their names and contents are.
"""

import uuid
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Asking, Pure, is_pure
from noeva_dagster.engine.step import Step
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import BLOB, DIALECT, ORIGIN, branch_schema, digest, extra_file_fields, pick, step_of
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.run_folder import RunFolder

_NOTE, _PREVIEW = ".reuse", ".preview"


@dataclass(frozen=True)
class Passed:
    """What a step passed on, in brief."""

    first_records: pl.DataFrame | None = None
    count: int = 0


class Reuse:
    def __init__(self, step: Step, context: StepContext) -> None:
        self._step = step
        self._context = context
        self._run = context.run
        self._fingerprint = self._fingerprint_of(step) if isinstance(step, Pure) and is_pure(step) else None

    def take_over(self) -> Passed | None:
        """Puts the earlier records and report into this run, if they can be used."""
        name, run = self._step.name, self._run
        earlier = run.rerun.reusable
        if earlier is None or self._fingerprint is None:
            return None
        try:
            note = self._note_if_usable(earlier, self._fingerprint)
        except NoevaError:  # a result that is damaged is worked out again
            return None
        if note is None:
            return None
        report = earlier.report(name)
        assert report
        run.folder.link_step(name, earlier)
        for key, value in report.model_copy(update={"reused": True, "status": "running"}):
            setattr(self._context.report, key, value)
        DeadLetters(run.home, run.pipeline).register(run.folder.run_id, name, run.arrival, run.decisions.last_entry)
        run.streams.skip(self._context.position.lineages)
        return Passed(earlier.records(name + _PREVIEW), note["count"])

    def offer(self, passed: Passed) -> None:
        """Stores what the next run needs in order to take this result over."""
        if self._fingerprint is None or passed.first_records is None:
            return
        folder, name = self._run.folder, self._step.name
        folder.save_records(name + _PREVIEW, passed.first_records)
        streams = sorted({name, *folder.streams(name)})
        result = {"token": uuid.uuid4().hex, "count": passed.count, "streams": streams}
        folder.save_note(name + _NOTE, self._fingerprint | result)

    def _note_if_usable(self, earlier: RunFolder, fingerprint: dict[str, str]) -> dict[str, Any] | None:
        name = self._step.name
        if not earlier.is_ok(name):
            return None
        note = earlier.note(name + _NOTE)
        if any(note.get(key) != value for key, value in fingerprint.items()):
            return None
        if not earlier.is_intact(name) or not all(map(earlier.has_records, note["streams"])):
            return None
        if BLOB in earlier.stored_schema(name):
            self._run.home.blobs.require_intact(earlier.records(name))
        return note

    def _fingerprint_of(self, step: Pure) -> dict[str, str] | None:
        """Gives digests of all that the result depends on, or None if some input has no token."""
        position = self._context.position
        tokens = [self._token_of(stream) for stream in (*position.lineages, *position.consulted)]
        if None in tokens:
            return None
        options = digest(json_text(self._settings(step)))
        circumstances = digest(json_text([tokens, *self._circumstances()]))
        return {"options": options, "input": circumstances}

    def _token_of(self, stream: str) -> str | None:
        if stream in self._context.position.file_streams:
            return _token_of_files(self._run.streams.peek(stream).whole())
        token = self._run.folder.note(step_of(stream) + _NOTE).get("token")
        return f"{token} {stream}" if token else None

    def _settings(self, step: Pure) -> list[object]:
        run, position = self._run, self._context.position
        # The names of the others matter too, since a field must not have the name of a param.
        values = dict.fromkeys(sorted(run.values))
        for name in step.placeholders() & values.keys():
            values[name] = run.values[name]
        installation = [_code_version(), run.memory.limit, run.secrets.version]
        place = [self._context.key, position.on_error, position.table_mark, list(position.lineages)]
        return [*step.settings(run.paths.code), values, *installation, *place]

    def _circumstances(self) -> list[object]:
        """Lists what a step may know of its input beyond the records themselves."""
        context, run, position = self._context, self._run, self._context.position
        upstream = list(position.upstream)
        for name, table in position.consulted.items():
            upstream += [*table.upstream, name]
        arrival = run.arrival if position.sourcing.only_new else 0
        circumstances: list[object] = [context.input_is_whole, context.refused_in(upstream), arrival]
        if isinstance(self._step, Asking):
            circumstances.append(dict(run.decisions.standing_answers))
        corrections = [(each.last, each.step, each.arrival <= run.arrival) for each in run.decisions.corrections()]
        if corrections:
            replacing = sorted({(file.step, file.replaces) for file in context.source_files.values()})
            names = position.names
            circumstances += [str(corrections), replacing, sorted(names.of_others), sorted(names.former)]
        return circumstances


def _token_of_files(files: pl.DataFrame) -> str | None:
    """Covers all that a file's rows can depend on. There is none unless each origin is that of one whole file."""
    if files.is_empty() or files[ORIGIN].is_duplicated().any():
        return None
    names = [ORIGIN, "name", "sha256", *extra_file_fields(files), *branch_schema(files)]
    if DIALECT in files.columns:
        names.append(DIALECT)
    return digest(json_text(names), *map(repr, pick(files, names).iter_rows()))


@cache
def _code_version() -> str:
    """Digests the installed files, since the version's number stays the same from one commit to the next."""
    package = Path(__file__).parents[1]
    stamps = sorted(f"{path.name} {path.stat().st_mtime_ns}" for path in package.rglob("*.py"))
    return digest(version("noeva-dagster"), pl.__version__, *stamps)
