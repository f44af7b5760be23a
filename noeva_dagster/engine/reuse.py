"""Takes a step's result over from the run before, where working it out again could only give the same.

A result has a token, which it keeps for as long as it is taken over. A step's input is the same if its tokens are, or
for files if their names and contents are.
"""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Pure, is_pure
from noeva_dagster.engine.step import Step
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import BLOB, DIALECT, ORIGIN, branch_schema, digest, own_fields, pick, step_of
from noeva_dagster.state.dead_letters import DeadLetters

_NOTE, _PREVIEW = ".reuse", ".preview"


class Reuse:
    def __init__(self, step: Step, context: StepContext) -> None:
        self._step, self._context, self._run = step, context, context.run
        self._note: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {}
        if isinstance(step, Pure) and is_pure(step) and None not in (tokens := list(self._tokens())):
            self._note = self._described(step, tokens)
        with suppress(NoevaError):
            if self._note and (earlier := self._run.rerun.reusable) and earlier.is_ok(step.name):
                self._earlier = earlier.note(step.name + _NOTE)

    def whole(self) -> tuple[pl.DataFrame, int] | None:
        """Once the step's records and report are in this run: its first records, and how many it gave."""
        name, run, earlier = self._step.name, self._run, self._run.rerun.reusable
        if not (earlier and self._is_same("options", "input") and self._is_intact()):
            return None
        report = earlier.report(name)
        assert report
        run.folder.link_step(name, earlier)
        for key, value in report.model_copy(update={"reused": True, "status": "running"}):
            setattr(self._context.report, key, value)
        DeadLetters(run.home, run.pipeline).register(run.folder.run_id, name, run.arrival, run.decisions.last_entry)
        run.streams.skip(self._context.position.lineages)
        return earlier.records(name + _PREVIEW), self._earlier["count"]

    def offer(self, first_records: pl.DataFrame | None, count: int) -> None:
        """To the next run."""
        if self._note and first_records is not None:
            folder, name = self._run.folder, self._step.name
            folder.save_records(name + _PREVIEW, first_records)
            own = {"token": uuid.uuid4().hex, "count": count, "streams": sorted({name, *folder.streams(name)})}
            folder.save_note(name + _NOTE, self._note | own)

    def _is_same(self, *keys: str) -> bool:
        return all(self._earlier.get(key, "") == self._note.get(key) for key in keys)

    def _is_intact(self) -> bool:
        """A result that is damaged is worked out again."""
        earlier, name = self._run.rerun.reusable, self._step.name
        assert earlier
        if not earlier.is_intact(name) or not all(map(earlier.has_records, self._earlier["streams"])):
            return False
        try:
            if BLOB in earlier.stored_schema(name):
                self._run.home.blobs.require_intact(earlier.records(name))
        except NoevaError:
            return False
        return True

    def _tokens(self) -> Iterator[str | None]:
        position = self._context.position
        for stream in (*position.lineages, *position.consulted):
            if stream in position.file_streams:
                yield _token_of_files(self._run.streams.peek(stream).whole())
            else:
                token = self._run.folder.note(step_of(stream) + _NOTE).get("token")
                yield token and f"{token} {stream}"

    def _described(self, step: Pure, tokens: list[str | None]) -> dict[str, Any]:
        context, run, position = self._context, self._run, self._context.position
        values = {name: run.values[name] if name in step.placeholders() else None for name in sorted(run.values)}
        options = [*step.settings(run.paths.code), values, _code_version(), run.memory.limit, run.secrets.version]
        options += [context.key, position.on_error, position.table_mark, list(position.lineages)]
        upstream = [
            *position.upstream,
            *(each for name, its in position.consulted.items() for each in (*its.upstream, name)),
        ]
        given = [tokens, context.input_is_whole, context.refused_in(upstream), run.arrival * position.sourcing.only_new]
        if corrections := [(each.last, each.step, each.arrival <= run.arrival) for each in run.decisions.corrections()]:
            replacing = sorted({(file.step, file.replaces) for file in context.source_files.values()})
            given += [str(corrections), replacing, sorted(position.names.of_others), sorted(position.names.former)]
        return {"options": digest(json_text(options)), "input": digest(json_text(given))}


def _token_of_files(files: pl.DataFrame) -> str | None:
    """Covers all that a file's rows can depend on. There is none unless each origin is that of one whole file."""
    if files.is_empty() or files[ORIGIN].is_duplicated().any():
        return None
    names = [ORIGIN, "name", "sha256", *own_fields(files), *branch_schema(files)]
    if DIALECT in files.columns:
        names.append(DIALECT)
    return digest(json_text(names), *map(repr, pick(files, names).iter_rows()))


@cache
def _code_version() -> str:
    """The version's number stays the same from one commit to the next."""
    package = Path(__file__).parents[1]
    stamps = sorted(f"{path.name} {path.stat().st_mtime_ns}" for path in package.rglob("*.py"))
    return digest(version("noeva-dagster"), pl.__version__, *stamps)
