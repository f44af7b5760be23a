"""One run of one pipeline in the store: each step's report, records and dead letters."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.errors import NoevaError
from noeva_dagster.records import one_after_another, pick, take
from noeva_dagster.state.staging import flush, staged
from noeva_dagster.state.summary import StepReport

_POSITION, _SELECTION = "noeva.position", "noeva.selection"


@dataclass(frozen=True)
class Selection:
    """Says that a step's records are some of its input's, so that only what it changed need be stored."""

    positions: pl.Series
    changed: Sequence[str] = ()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_id = path.name

    def save_inputs(self, inputs: dict[str, Any]) -> None:
        """What the run was started with."""
        with staged(self.path / ".inputs.json") as file:
            file.write_text(json.dumps(inputs), encoding="utf-8")

    def inputs(self) -> dict[str, Any] | None:
        path = self.path / ".inputs.json"
        with damage_worded(path):
            return json.loads(path.read_bytes()) if path.exists() else None

    def abort(self, reason: str) -> None:
        """No further step may start."""
        with staged(self.path / ".aborted", durable=False) as file:
            file.write_text(reason, encoding="utf-8")

    def aborted(self) -> str | None:
        path = self.path / ".aborted"
        return path.read_text(encoding="utf-8") if path.exists() else None

    def claim(self, deed: str) -> bool:
        """True for the first caller alone, in whichever process."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            (self.path / f".{deed}.claimed").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @property
    def output_log(self) -> Path:
        return self.path / ".output.log"

    def add_output(self, step: str, text: str) -> None:
        with self.output_log.open("ab", buffering=0) as log:
            log.write("".join(f"{step} | {line}\n" for line in text.split("\n")).encode(errors="replace"))

    def add_warning(self, message: str) -> None:
        """About the run, rather than one of its steps."""
        with (self.path / ".warnings.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(message), file=file)

    def warnings(self) -> list[str]:
        path = self.path / ".warnings.jsonl"
        return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []

    def save_report(self, report: StepReport) -> None:
        with staged(self.path / f"{report.name}.json", durable=False) as file:
            file.write_text(report.model_dump_json(exclude_none=True), encoding="utf-8")

    def report(self, step: str) -> StepReport | None:
        path = self.path / f"{step}.json"
        with damage_worded(path):
            return StepReport.model_validate_json(path.read_bytes()) if path.exists() else None

    def is_ok(self, step: str) -> bool:
        report = self.report(step)
        return report is not None and report.status == "ok"

    def save_records(
        self, stream: str, records: pl.DataFrame, selection: Selection | None = None, inputs: Sequence[str] = ()
    ) -> None:
        metadata = None
        if selection:
            metadata = {_SELECTION: json.dumps({"inputs": list(inputs), "columns": records.columns})}
            records = pl.DataFrame([selection.positions.alias(_POSITION), *pick(records, selection.changed)])
        with staged(self._parquet(stream), durable=False) as file:
            records.write_parquet(file, compression="lz4", statistics=False, metadata=metadata)

    def has_records(self, stream: str) -> bool:
        return self._parquet(stream).exists()

    def records(self, stream: str) -> pl.DataFrame:
        if not self.has_records(stream):
            raise NoevaError(f"run {self.run_id} holds no records of `{stream}`")
        with damage_worded(self._parquet(stream)), self._parquet(stream).open("rb") as file:
            stored = pl.read_parquet(self._parquet(stream), glob=False)
            metadata = pl.read_parquet_metadata(file)
        if _SELECTION not in metadata:
            return stored
        selection = json.loads(metadata[_SELECTION])
        source = one_after_another({name: self.records(name) for name in selection["inputs"]})
        return pick(take(source, stored[_POSITION]).with_columns(stored), selection["columns"])

    def scan(self, stream: str) -> pl.LazyFrame:
        """Of a stream that was stored whole, so that only what is needed of it is read."""
        with damage_worded(self._parquet(stream)):
            (records := pl.scan_parquet(self._parquet(stream), glob=False)).collect_schema()
        return records

    def flush(self, step: str) -> None:
        """Before the database points to what this step stored."""
        flush([*self.path.glob(f"{step}.*"), self.path])

    def link(self, stream: str, earlier: "RunFolder") -> None:
        self._parquet(stream).unlink(missing_ok=True)
        os.link(earlier._parquet(stream), self._parquet(stream))

    def save_dead_letters(self, step: str, letters: pl.DataFrame) -> None:
        self.save_records(f"{step}.dead", letters)
        flush([self._parquet(f"{step}.dead"), self.path])

    def dead_letters(self, step: str) -> pl.LazyFrame:
        return self.scan(f"{step}.dead")

    def borrow(self, step: str, earlier: "RunFolder") -> None:
        """Take over an earlier run's step. Links keep each run's folder complete in itself at no cost."""
        for path in earlier.path.glob(f"{step}.*"):
            os.link(path, self.path / path.name)

    def _parquet(self, stream: str) -> Path:
        return self.path / f"{stream}.parquet"


@contextmanager
def damage_worded(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, FileNotFoundError, pl.exceptions.PolarsError) as error:
        raise NoevaError(
            f"the stored file {path} is damaged or gone; restore it from a backup, or delete it"
        ) from error
