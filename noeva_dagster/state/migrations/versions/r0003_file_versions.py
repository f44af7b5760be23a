"""Format 3: one table of file versions, questions among the dead letters, and checksums."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import LISTING_STREAM, ORIGIN, digest, file_id_of
from noeva_dagster.state.checksums import add_checksums
from noeva_dagster.state.migrations.statements import upgrade_statements
from noeva_dagster.state.run_folder import RunFolder

revision = "0003"
down_revision = "0002"

Row = dict[str, Any]


def upgrade() -> None:
    store = context.config.attributes["store"]
    add_checksums(store)
    op.add_column("dead_letter_batches", sa.Column("questions", sa.BigInteger))
    upgrade_statements()
    table = _create_file_versions()
    tables = sa.MetaData()
    tables.reflect(op.get_bind())
    for pipeline in op.get_bind().scalars(sa.text("SELECT DISTINCT pipeline FROM executions")).all():
        versions = _FileVersions(pipeline, tables, store).rows()
        if versions:
            op.bulk_insert(table, versions)
    op.drop_table("known_files")
    op.drop_table("other_contents")


def _create_file_versions() -> sa.Table:
    return op.create_table(
        "file_versions",
        sa.Column("pipeline", sa.String, primary_key=True),
        sa.Column("origin", sa.String, primary_key=True),
        sa.Column("step", sa.String, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("sha256", sa.String),
        sa.Column("size", sa.BigInteger),
        sa.Column("modified", sa.Double),
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("progress", sa.String, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("has_name", "is_refused", "is_out")),
        *(sa.Column(name, sa.String) for name in ("copy_of", "copy_choice", "successor", "succession")),
    )


class _FileVersions:
    """Format 2 knew files from three tables and from the listings of the runs that are kept."""

    def __init__(self, pipeline: str, tables: sa.MetaData, store: Path) -> None:
        self._pipeline = pipeline
        self._tables = tables.tables
        self._store = store
        self._runs = sorted(self._read("executions"), key=lambda run: run["number"])
        self._versions: dict[str, Row] = {}

    def rows(self) -> list[Row]:
        for run in self._runs:
            for step, file in self._listed(run):
                self._add(step, file, run["arrival"], self._progress(run, step))
        for file in self._read("taken_files"):
            self._add(file["step"], file, file["arrival"], "taken")
        self._add_older_contents()
        self._give_names()
        ordered = sorted(self._versions.values(), key=lambda version: version["arrival"])
        self._link(ordered)
        return [{**version, "number": number} for number, version in enumerate(ordered, 1)]

    def _read(self, table: str) -> list[Row]:
        query = self._tables[table].select().filter_by(pipeline=self._pipeline)
        return [dict(row) for row in op.get_bind().execute(query).mappings()]

    def _listed(self, run: Row) -> Iterator[tuple[str, Row]]:
        folder = RunFolder(self._store / "runs" / self._pipeline / run["id"])
        with suppress(NoevaError):  # a damaged run must not keep the home shut
            keys = (folder.inputs() or {}).get("keys", {})
            for name in folder.sources():
                step = keys.get(name, name)
                for file in folder.records(name + LISTING_STREAM).to_dicts():
                    yield step, {**file, "origin": file.get(ORIGIN)}

    def _progress(self, run: Row, step: str) -> str:
        if step in (run["committed"] or ()):
            return "taken"
        return "delivered" if run["delivered"] and run["committed"] is None else "read"

    def _add(self, step: str, file: Row, arrival: int, progress: str) -> None:
        content = (file["sha256"] or f"{file['size']:012x}")[:12]
        origin = file.get("origin") or f"{digest(step, file['name'])}-{content}"
        known = self._versions.get(origin)
        if known and (known["progress"] == "taken" or (known["progress"], progress) == ("delivered", "read")):
            return
        self._versions[origin] = {
            "pipeline": self._pipeline,
            "origin": origin,
            "step": step,
            "name": file["name"],
            "sha256": file["sha256"],
            "size": file["size"],
            "modified": None,  # the next run sees it
            "arrival": arrival,
            "progress": progress,
            **dict.fromkeys(("has_name", "is_refused", "is_out"), False),
            **dict.fromkeys(("copy_of", "copy_choice", "successor", "succession")),
        }

    def _add_older_contents(self) -> None:
        """So that `only_new: content` still knows them."""
        arrivals = {run["id"]: run["arrival"] for run in self._runs}
        known = {(version["step"], version["sha256"]) for version in self._versions.values()}
        for file in self._read("other_contents"):
            if file["run_id"] and (file["step"], file["sha256"]) not in known:
                self._add(file["step"], file, arrivals.get(file["run_id"], 0), "taken")

    def _give_names(self) -> None:
        for file in self._read("known_files"):
            if file["origin"] in self._versions:
                self._versions[file["origin"]].update(name=file["name"], has_name=True)
        for batch in self._read("dead_letter_batches"):
            if batch["of_a_file"] and batch["state"] == "open" and batch["origin"] in self._versions:
                self._versions[batch["origin"]]["is_refused"] = True

    def _link(self, ordered: list[Row]) -> None:
        """Nobody is asked about what an older release has settled."""
        by_file_id = defaultdict(list)
        originals: dict[tuple[str, str], Row] = {}
        for version in ordered:
            by_file_id[file_id_of(version["origin"])].append(version)
            original = originals.setdefault((version["step"], version["sha256"]), version)
            if original is not version and version["sha256"] and version["progress"] != "read":
                version.update(copy_of=original["origin"], copy_choice="keep")
        for versions in by_file_id.values():
            versions.sort(key=lambda version: version["has_name"])  # an old version may have come back
            for earlier, later in pairwise(versions):
                earlier.update(successor=later["origin"], succession="as_defined")
        ordered.sort(key=lambda version: version["has_name"])
