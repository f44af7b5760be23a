import hashlib
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.engine.protocols import Linked, MakesFiles, OwnRetries, Sharded
from noeva_dagster.engine.step import Outcome
from noeva_dagster.launcher.program import locate
from noeva_dagster.model.errors import OptionError, StepError, counted, cut
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import check_names_only
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.model.records import (
    BLOB,
    BRANCH,
    FILE,
    FILES,
    FILES_STREAM,
    LINE,
    ORIGIN,
    ROW,
    SUMMARIZED,
    SUMMARY,
    Kind,
    Record,
    require_fields,
    same_record,
    unsafe_name,
)
from noeva_dagster.model.threads import for_each
from noeva_dagster.security.user_code import resolve
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.run_journal import shard_name
from noeva_dagster.steps.process.launches import PRODUCED, TOO_FEW_FILES, Launches
from noeva_dagster.steps.process.options import ProcessOptions
from noeva_dagster.steps.process.results import gathered, produced_origin, refusals
from noeva_dagster.steps.process.reuse import Processed, remember


class Process(ProcessOptions, Sharded, MakesFiles, Linked, OwnRetries):
    """Runs a program once for each file or row.

    There is no shell. The program starts in a new folder, which is always removed afterwards. The record goes on with
    `summary`, the JSON document that the program printed, and `files`, the names of what it left in the output folder.
    A `write`, `parse` or `process` that follows takes those files. `retry` applies to each record.
    """

    action: Literal["process"] = "process"
    takes, gives, refuses = Kind.EITHER, Kind.BOTH, Kind.EITHER
    fixed = ProgramStep.fixed | {"executable"}
    templates = frozenset({"record_args", "input", "output_name"})
    example = "{name: report, action: process, executable: ./report, record_args: ['ingresso/{{name}}'], timeout: 60s}"
    field_references: ClassVar = {
        "record_args": Reference.PLACEHOLDERS,
        "input": Reference.PLACEHOLDERS,
        "output_name": Reference.PLACEHOLDERS,
    }

    def check(self) -> None:
        if not self.executable.strip():
            raise OptionError("is empty", "executable")
        if not (self.placeholders("timeout", "timeout_ms") or self.limit_ms):
            raise OptionError("`timeout` is required: how long the program may take for one record, such as 60s")
        if self.output_dir != "." and unsafe_name(self.output_dir):
            raise OptionError("must be a relative path, with no `..`", "output_dir")
        if unsafe_name(self.output_name):
            raise OptionError("must be a relative path, with no `..`", "output_name")
        if self.stdout and self.summary:
            raise OptionError("with `stdout`, the program prints no summary", "summary")
        for option, template in self._templates():
            check_names_only(template, option)

    def verify(self, folder: Path) -> None:
        super().verify(folder)
        resolve(self.merge, folder, "merge")
        if self.summary:
            self.summary.verify(folder, "summary")

    def plan(self, folder: Path) -> dict[str, Any]:
        plan = super().plan(folder)
        if self.summary:
            return plan | {"summary": self.summary.described(folder)}
        return plan

    @property
    def pools_files(self) -> bool:
        """Whether a program names its files after its input shows only when it runs, and `write` checks that."""
        names = set(names_in(self.output_name))
        if self.printed_file:
            names.update(names_in(self.printed_file.file))
            names.discard(PRODUCED)
        return not names

    def _templates(self) -> list[tuple[str, str]]:
        """Returns each text that may hold a record's fields, after the name of its option."""
        templates = [("record_args", argument) for argument in self.record_args]
        if "input" in self.model_fields_set and isinstance(self.input, str):
            templates.append(("input", self.input))
        if self.printed_file:
            templates.append(("stdout", self.printed_file.file))
        templates.append(("output_name", self.output_name))
        return templates

    @property
    def shard_count(self) -> int:
        return self.shards

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        results, pack, unreached = self._launch_each(records, context)
        if self.min_files is None:
            self._explain_missing_files(records, results, context)
        return gathered(records, results, pack, context.key, unreached, merged=self.merge is not None)

    def _explain_missing_files(
        self, records: pl.DataFrame, results: dict[int, Processed], context: StepContext
    ) -> None:
        """These refusals name `min_files`, which the definition does not mention."""
        codes = {at: result.fault["code"] for at, result in results.items() if result.fault}
        empty = [at for at in sorted(codes) if codes[at] == TOO_FEW_FILES]
        if not empty:
            return
        places = []
        for file, line in records[empty[:20]].select(FILE, LINE).iter_rows():
            places.append(f"{file}:{line}" if line else str(file))
        named = cut(", ".join(places))
        context.warn(
            f"refused {counted(len(empty), 'record')} for which the program left no file in {self.output_dir}/ for the "
            f"next step: {named}. `min_files: 0` accepts that"
        )

    def work_ahead(self, records: pl.DataFrame, context: StepContext) -> None:
        self.model_copy(update={"merge": None})._launch_each(records, context)

    def _launch_each(self, records: pl.DataFrame, context: StepContext) -> tuple[dict[int, Processed], str, int]:
        run = context.run
        cancelled = threading.Event()
        self._check_fields(records, context)
        environment = self.environment(run.tasks.env, context)
        base = context.path(self.base_dir) if self.base_dir else None
        results: dict[int, Processed] = {}
        with (
            self.bundled(run.paths.working, context),
            context.in_working_dir() if self.merge or callable(self.input) else nullcontext(),
            run.tasks.launcher.folder(base, context.warn) as parent,
            run.home.blobs.pack() as pack,
        ):
            executable = self._pinned(locate(self.executable, environment, run.paths.working))
            launches = Launches(self, records, executable, environment, parent, pack, context, cancelled)

            def process(position: int) -> bool:
                result = launches.process(position)
                results[position] = result
                return result.fault is None or not context.fails_on_refusal

            try:
                unreached = for_each(process, records.height, self.concurrency, cancelled, context.progress)
            except BaseException as error:
                if not isinstance(error, Exception):
                    context.refused_before_cancellation = [refusals(records, results)]
                raise
        name = self.name if context.shard is None else shard_name(self.name, context.shard)
        remember(run.folder, name, results, pack.name)
        return results, pack.name, unreached

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        yield self.name, same_record(folder.scan(self.name), record)
        stream = self.name + FILES_STREAM
        if not folder.has_records(stream):
            return
        key = (folder.inputs() or {}).get("keys", {}).get(self.name, self.name)
        origin = pl.col(ORIGIN).cast(pl.String)
        files = folder.records(stream).filter(origin.str.starts_with(record[ORIGIN]))
        contents = files.select("name", "sha256").rows()
        of_record = [produced_origin(key, record[ORIGIN], record[ROW], name, sha256) for name, sha256 in contents]
        files = files.filter(origin.is_in(of_record))
        if BRANCH in files.columns:
            files = files.filter(pl.col(BRANCH).eq_missing(record.get(BRANCH)))
        yield stream, files

    def _check_fields(self, records: pl.DataFrame, context: StepContext) -> None:
        if BLOB not in records.columns and (self.stdin or self.input_template(records)):
            raise StepError("rows have no file to give as `input` or `stdin`; put a `serialize` step before this one")
        taken = {SUMMARY, FILES}.intersection(records.columns)
        if taken and not self.merge and SUMMARIZED not in records.columns:
            raise StepError(f"the records already have a field `{taken.pop()}`, which this step would replace")
        for option, template in self._templates():
            names = [name for name in names_in(template) if (option, name) != ("output_name", PRODUCED)]
            context.refuse_shadowed(names, records)
            require_fields(records, (name for name in names if name not in context.run.values), option)

    def _pinned(self, executable: str) -> str:
        if self.sha256:
            with Path(executable).open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found != self.sha256.lower():
                raise StepError(f"{executable} is not the program that `sha256` pins: its digest is {found}")
        return executable
