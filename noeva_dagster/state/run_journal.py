"""What a run writes down besides its records: its inputs, each step's report and note, its logs and signals."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from noeva_dagster.state import checksums
from noeva_dagster.state.checked_folder import CheckedFolder
from noeva_dagster.state.checksums import damage_reported, write_checked
from noeva_dagster.state.staging import staged
from noeva_dagster.state.summary import StepReport, Summary


class RunJournal(CheckedFolder):
    def save_inputs(self, inputs: dict[str, Any]) -> None:
        """Stores what the run was started with."""
        with write_checked(self.path / ".inputs.json") as file:
            file.write_text(json.dumps(inputs), encoding="utf-8")

    def inputs(self) -> dict[str, Any] | None:
        return self._json(self.path / ".inputs.json")

    def save_summary(self, summary: Summary) -> Path:
        """Writes the summary to a file for a hook to read, and returns its path."""
        path = self.path / ".summary.json"
        with staged(path, durable=False) as file:
            file.write_text(json.dumps(summary.as_json()), encoding="utf-8")
        return path

    def name_of(self, key: str) -> str:
        """Returns what the step with this key was called in this run."""
        keys: dict[str, str] = (self.inputs() or {}).get("keys", {})
        return next((name for name in keys if keys[name] == key), key)

    def parsers_before(self, step: str) -> list[str]:
        """Lists the steps where this one's rows may have arisen."""
        parsers = (self.inputs() or {}).get("parsers")
        if parsers is not None:
            return list(parsers[step])
        # A run of format 1 does not say, so there it is any parser.
        found = []
        names = (path.name.partition(".")[0] for path in checksums.stored_files(self.path, "[!.]*.json"))
        for name in dict.fromkeys(names):
            report = self.report(name)
            if report and report.action == "parse":
                found.append(name)
        return found

    def save_note(self, step: str, note: dict[str, Any]) -> None:
        """Stores what later runs must know of a step, and its report should not show."""
        with write_checked(self.path / f"{step}.note.json", durable=False) as file:
            file.write_text(json.dumps(note), encoding="utf-8")

    def note(self, step: str) -> dict[str, Any]:
        return self._json(self.path / f"{step}.note.json") or {}

    def save_report(self, report: StepReport, shard: int | None = None) -> None:
        name = report.name if shard is None else shard_name(report.name, shard)
        with write_checked(self.path / f"{name}.json", durable=False) as file:
            file.write_text(report.model_dump_json(exclude_none=True), encoding="utf-8")

    def report(self, step: str) -> StepReport | None:
        path = self.path / f"{step}.json"
        if not self._was_stored(path):
            return None
        self._require_intact(path)
        with damage_reported(path, self._advice):
            return StepReport.model_validate_json(path.read_bytes())

    def shards(self, step: str) -> list[str]:
        return [path.stem for path in checksums.stored_files(self.path, f"{shard_name(step, '*')}.json")]

    def is_ok(self, step: str) -> bool:
        report = self.report(step)
        return report is not None and report.status == "ok"

    def forget_damaged_reports(self) -> None:
        """Removes the reports and inputs that a loss of power has cut short, so that the dead run can be closed."""
        for path in checksums.stored_files(self.path, "*.json"):
            if not path.name.endswith(".note.json") and not checksums.is_intact(path):
                checksums.remove_checked(path)

    def abort(self, reason: str) -> None:
        """Notes that no further step may start."""
        with staged(self.path / ".aborted", durable=False) as file:
            file.write_text(reason, encoding="utf-8")

    def aborted(self) -> str | None:
        path = self.path / ".aborted"
        return path.read_text(encoding="utf-8") if path.exists() else None

    def cancel(self) -> None:
        """Tells the steps on other hosts to stop, since no signal reaches them."""
        (self.path / ".cancelled").touch()

    def is_cancelled(self) -> bool:
        return (self.path / ".cancelled").exists()

    def claim(self, action: str) -> bool:
        """Returns True to the first caller alone, in whichever process."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            (self.path / f".{action}.claimed").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @property
    def output_log(self) -> Path:
        return self.path / ".output.log"

    def add_output(self, step: str, text: str) -> None:
        with self.output_log.open("ab", buffering=0) as log:
            log.write("".join(f"{step} | {line}\n" for line in text.split("\n")).encode(errors="replace"))

    def add_diff(self, name: str, lines: Iterable[str]) -> None:
        with (self.path / ".diff").open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in chain([f"=== {name}"], lines))

    def diff(self) -> str:
        path = self.path / ".diff"
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def add_warning(self, message: str) -> None:
        """Adds a warning about the run, rather than one of its steps."""
        with (self.path / ".warnings.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(message), file=file)

    def warnings(self) -> list[str]:
        path = self.path / ".warnings.jsonl"
        return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def shard_name(step: str, number: int | str) -> str:
    return f"{step}.shard-{number}"
