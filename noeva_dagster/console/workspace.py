"""The workspace as the console sees it: its pipelines, and the runs that it starts."""

import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from noeva_dagster.definition.loading import definition_files, definitions_folder, load_each
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.launcher.program import Program
from noeva_dagster.model.errors import DefinitionError, NoevaError, describe
from noeva_dagster.orchestration.serving import STOPPING_MS
from noeva_dagster.state.home import Home
from noeva_dagster.triage.fixing import Listing

_MAX_LISTINGS = 32


@dataclass(frozen=True)
class LoadedDefinitions:
    pipelines: list[Pipeline]
    errors: dict[Path, DefinitionError]  # of the files that do not load


class Workspace:
    def __init__(self, folder: Path, address: str, dagster: str) -> None:
        self.folder = folder
        self.address = address
        self.dagster = dagster  # the address of its UI
        self.home = Home.of(folder).create()
        self.launched: dict[str, list[str]] = {}  # each pipeline's command that has not yet ended
        self.launch_errors: dict[str, str] = {}  # why a pipeline's last launch made no run
        self.listings: dict[str, Listing] = {}  # what the latest triage pages showed
        self._loaded = LoadedDefinitions([], {})
        self._loaded_contents: dict[Path, bytes] | None = None
        self._lock = threading.Lock()

    def definitions(self) -> LoadedDefinitions:
        """Returns the definitions as they are on disk now."""
        folder = definitions_folder(self.folder)
        with self._lock:
            contents = {file: file.read_bytes() for file in definition_files(folder)}
            # A broken definition may have been mended by a change to another file, so it is always tried again.
            if contents != self._loaded_contents or self._loaded.errors:
                pipelines, errors = load_each(folder)
                self._loaded = LoadedDefinitions(pipelines, errors)
                self._loaded_contents = contents
            return self._loaded

    def pipeline(self, name: str) -> Pipeline | None:
        return next((pipeline for pipeline in self.definitions().pipelines if pipeline.name == name), None)

    def last_run(self, pipeline: str) -> sa.RowMapping | None:
        """Returns the latest run, whose `metrics` are empty until it has ended."""
        runs = self.home.operations.executions(1, pipeline=pipeline)
        return runs[0] if runs else None

    def remember_listing(self, listing_id: str, listing: Listing) -> None:
        with self._lock:
            # One that is known already moves to the end, and so is forgotten last.
            self.listings[listing_id] = self.listings.pop(listing_id, listing)
            latest = list(self.listings.items())[-_MAX_LISTINGS:]
            self.listings = dict(latest)

    def launch(self, pipeline: Pipeline, command: str, *options: str) -> None:
        """Starts the `noeva` command, so that the run waits for the lock and shows in Dagster."""
        argv = [sys.executable, "-m", "noeva_dagster", command, str(pipeline.file), "--json", *options]
        # `setdefault` is atomic, so only one of two requests gets its own list back.
        under_way = self.launched.setdefault(pipeline.name, argv)
        if under_way is not argv:
            if under_way == argv:  # a double click makes one run
                return
            raise NoevaError("Another run is under way, so nothing was done. Try again when it has ended.")
        self.launch_errors.pop(pipeline.name, None)
        threading.Thread(target=self._run_to_end, args=(pipeline.name, argv), daemon=True).start()

    def _run_to_end(self, name: str, argv: list[str]) -> None:
        printed = bytearray()
        try:
            Launcher().launch(Program(argv, dict(os.environ), None, self.folder, STOPPING_MS, stdout=printed.extend))
            summary = json.loads(printed or "{}")
            if summary.get("error") and not summary["run_id"]:
                self.launch_errors[name] = summary["error"]
        except (NoevaError, OSError) as error:
            self.launch_errors[name] = describe(error)
        finally:
            del self.launched[name]
