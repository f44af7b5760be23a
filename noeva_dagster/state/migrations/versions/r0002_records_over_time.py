"""Format 2: numbers in place of clocks, corrections by content, shares in place of one snapshot, and keys for steps.

The database changes in one transaction. The store only gains files, which a second attempt writes again.
"""

import json
import os
import re
from collections import defaultdict
from itertools import takewhile
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from alembic import context, op

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import digest, file_origin
from noeva_dagster.state.contents import contents_of
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.staging import staged

revision = "0002"
down_revision = "0001"

Row = dict[str, Any]
_NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "executions": {
        **dict.fromkeys(("number", "arrival", "corrections_seen"), sa.BigInteger),
        **dict.fromkeys(("plan", "placeholders"), sa.String),
        "delivered": sa.Boolean,
        "committed": sa.JSON,
    },
    "dead_letter_batches": {
        "file": sa.String,
        **dict.fromkeys(("corrected", "arrival", "corrections_seen"), sa.BigInteger),
    },
    "taken_files": {"arrival": sa.BigInteger, "origin": sa.String},
    "corrections": {
        **dict.fromkeys(("number", "arrival", "line"), sa.BigInteger),
        **dict.fromkeys(("file", "code"), sa.String),
        **dict.fromkeys(("content", "dead_letter"), sa.Text),
    },
}
_OF_A_LETTER = ("code", "message", "errors", "record", "details", "cause", "types", "_typed")


def upgrade() -> None:
    store = context.config.attributes["store"]
    for left in (*store.glob("runs/*/*/.noeva-*.tmp"), *store.glob("shares/*/*/*/.noeva-*.tmp")):
        left.unlink()  # by an attempt that was killed
    for stream in store.glob("runs/*/*/*.parquet"):
        _write_layout(stream)
    _change_tables()
    (tables := sa.MetaData()).reflect(op.get_bind())
    for pipeline in (
        op.get_bind().scalars(sa.text("SELECT pipeline FROM executions UNION SELECT pipeline FROM feeds")).all()
    ):
        _Pipeline(pipeline, tables, store).upgrade()
    op.drop_table("snapshots")


def _write_layout(stream: Path) -> None:
    """Format 1 had it in the Parquet footer, as a key, then a Thrift string: the byte 0x18, a varint and the text."""
    with stream.open("rb") as file:
        end = file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        file.seek(max(0, end - int.from_bytes(file.read(4), "little")))
        found = re.search(rb"(?s)noeva\.(selection|parts)\x18[\x80-\xff]*[\0-\x7f](\{.*)", file.read())
    if found:
        with staged(stream.with_suffix(".layout")) as layout:
            value, _ = json.JSONDecoder().raw_decode(found[2].decode("latin-1"))
            layout.write_text(json.dumps({found[1].decode(): value}), encoding="utf-8")


def _change_tables() -> None:
    def key() -> list[sa.Column[str]]:
        return [sa.Column(name, sa.String, primary_key=True) for name in ("pipeline", "step")]

    for table, columns in _NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    op.drop_index("executions_by_start", "executions")
    op.create_index("executions_by_number", "executions", ["pipeline", "number"])
    op.create_table(
        "step_keys",
        *key(),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("location", sa.String),
        sa.Column("has_state", sa.Boolean, nullable=False),
    )
    op.create_table(
        "known_files", *key(), sa.Column("name", sa.String, primary_key=True), sa.Column("origin", sa.String)
    )
    op.create_table(
        "other_contents",
        *key(),
        *(sa.Column(name, sa.String, primary_key=True) for name in ("name", "sha256")),
        sa.Column("size", sa.BigInteger),
        *(sa.Column(name, sa.String) for name in ("version", "run_id")),
    )
    op.create_table(
        "moves",
        *key(),
        sa.Column("arrival", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("modified", sa.Double),
        sa.Column("is_refused", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("source", "folder", "name_there")),
        *(sa.Column(name, sa.String) for name in ("sha256", "version", "mail", "next_folder", "next_name")),
    )
    op.create_table(
        "known_mails",
        *key(),
        sa.Column("mailbox", sa.String, primary_key=True),
        sa.Column("uid", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("uid_validity", sa.BigInteger, nullable=False),
        sa.Column("facts", sa.JSON, nullable=False),
    )
    op.create_table(
        "shares",
        *key(),
        sa.Column("arrival", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("run_id", sa.String, nullable=False),
        sa.Column("has_snapshot", sa.Boolean, nullable=False),
    )
    texts = ("pipeline", "step", "origin", "file", "account", "currency", "opening", "closing")
    op.create_table(
        "statements",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in texts),
        *(sa.Column(name, sa.String) for name in ("first_day", "last_day")),
        sa.Column("last_balances", sa.JSON, nullable=False),
        sa.Column("is_held", sa.Boolean, nullable=False),
        sa.Column("arrival", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "accepted_gaps",
        *key(),
        sa.Column("gap", sa.String, primary_key=True),
        sa.Column("who", sa.String, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    )


class _Pipeline:
    def __init__(self, name: str, tables: sa.MetaData, store: Path) -> None:
        self.name, self.tables, self.store = name, tables.tables, store
        self.runs = {run["id"]: run for run in sorted(self.rows("executions"), key=lambda run: run["started_at"])}
        self.entries, self.batches = self.rows("corrections"), self.rows("dead_letter_batches")
        self.ledger, self.snapshots = self.rows("taken_files"), self.rows("snapshots")

    def upgrade(self) -> None:
        self.number_runs()
        for number, entry in enumerate(self.entries, 1):
            entry |= {"number": number, "arrival": self.runs[entry["run_id"]]["arrival"]}
        for batch in self.batches:
            batch |= self.numbers(batch["run_id"]) | {"corrected": 0}
        for file in self.ledger:
            content = file["sha256"] or f"{file['size']:012x}"
            file["origin"] = f"{digest(file['step'], file['name'])}-{content[:12]}"
            file["arrival"] = self.runs[file["run_id"]]["arrival"]
        self.describe_letters()
        self.update("executions", list(self.runs.values()))
        for table, rows in (("corrections", self.entries), ("dead_letter_batches", self.batches)):
            self.update(table, rows)
        self.update("taken_files", self.ledger)
        self.add("known_files", [{key: file[key] for key in ("step", "name", "origin")} for file in self.ledger])
        self.add("dead_letter_batches", self.corrected_batches())
        self.add("shares", [share for snapshot in self.snapshots for share in self.shares(snapshot)])
        self.add("step_keys", self.step_keys())

    def number_runs(self) -> None:
        starts = op.get_bind().execute(sa.text("SELECT id, pipeline FROM executions ORDER BY started_at")).all()
        numbers = {run_id: n for n, (run_id, pipeline) in enumerate(starts, 1) if pipeline == self.name}
        for run in self.runs.values():
            summary, number = run["metrics"] or {}, numbers[run["id"]]
            ok = self.steps(run)
            before = takewhile(
                lambda entry: entry["at"] <= run["started_at"] and numbers[entry["run_id"]] < number,  # noqa: B023
                self.entries,
            )
            run |= {
                "number": number,
                "arrival": self.runs.get(summary.get("records_from"), {}).get("arrival") or number,
                "corrections_seen": len(list(before)),
                "plan": (self.readable(self.folder(run["id"]).inputs) or {}).get("plan"),
                "delivered": any(step["action"] == "write" for step in ok),
                "committed": [step["name"] for step in ok] if run["status"] in ("success", "partial") else sa.null(),
            }

    def describe_letters(self) -> None:
        """Each batch's file, and what each corrected record said, as far as their runs are kept."""
        by_stream: dict[tuple[str, str], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
        for kind, rows in enumerate((self.batches, self.entries)):
            for row in rows:
                by_stream[row["run_id"], row["step"]][kind].append(row)
        for (run_id, step), (batches, entries) in by_stream.items():
            self.readable(self.describe, run_id, step, batches, entries)
        described = {entry["letter"]: entry for entry in reversed(self.entries) if entry["dead_letter"]}
        for entry in self.entries:
            first = described.get(entry["letter"], entry)
            entry |= {name: first[name] for name in ("file", "line", "code", "content", "dead_letter")}

    def describe(self, run_id: str, step: str, batches: list[Row], entries: list[Row]) -> None:
        stored = (folder := self.folder(run_id)).dead_letters(step)
        files = dict(stored.select("_origin", "file").unique().collect().iter_rows())
        for batch in batches:
            batch["file"] = files.get(batch["origin"])
        ids = [entry["letter"] for entry in entries]
        if not ids:
            return
        found = stored.filter(pl.col("id").is_in(ids)).collect()
        parsers = [each["name"] for each in self.steps(self.runs[run_id]) if each["action"] == "parse"]
        found = found.with_columns(content=contents_of(folder, step, parsers, found, {}))
        letters = {each["id"]: each for each in found.to_dicts()}
        for entry in entries:
            if letter := letters.get(entry["letter"]):
                entry |= {name: letter[name] for name in ("file", "line", "code", "content")}
                entry["dead_letter"] = json.dumps({name: letter[name] for name in _OF_A_LETTER})

    def corrected_batches(self) -> list[Row]:
        """Where each correction was applied, so that it can be taken back."""
        firsts = {entry["letter"]: entry for entry in reversed(self.entries) if entry["dead_letter"]}.values()
        schema = {"correction": pl.Int64, "_origin": pl.String, "_key": pl.String, "file": pl.String}
        schema |= {"row": pl.UInt32, "line": pl.UInt32}
        found: list[Row] = []
        for run in self.runs.values():
            for step in (each["name"] for each in self.steps(run) if each.get("corrected") or each.get("discarded")):
                if not (read := self.origins_read(run["id"])):
                    continue
                applied = [
                    entry
                    for entry in firsts
                    if (entry["step"] == step and entry["number"] <= run["corrections_seen"])
                    and (entry["key"] or file_origin(entry["origin"]) in read)
                ]
                rows = [[each[name] for name in ("number", "origin", "key", "file", "row", "line")] for each in applied]
                records = pl.DataFrame(rows, schema, orient="row")
                self.folder(run["id"]).save_records(f"{step}.corrected", records)
                self.folder(run["id"]).flush(f"{step}.corrected")
                common = self.numbers(run["id"]) | {"run_id": run["id"], "step": step, "letters": 0, "of_a_file": False}
                files = records.group_by(origin="_origin").agg(pl.first("file"), corrected=pl.len())
                found += [common | file for file in files.to_dicts()]
        last = {(batch["step"], batch["origin"]): batch for batch in found}
        return [
            batch | {"state": "open" if batch is last[batch["step"], batch["origin"]] else "resolved"}
            for batch in found
        ]

    def shares(self, snapshot: Row) -> list[Row]:
        """Each row goes to the arrival that last brought its file. The last share has the whole snapshot too."""
        folder, step, last = self.folder(snapshot["run_id"]), snapshot["step"], self.runs[snapshot["run_id"]]["arrival"]
        arrivals = {file["origin"]: file["arrival"] for file in self.ledger}
        for run in sorted(self.runs.values(), key=lambda run: run["arrival"]):
            if isinstance(run["committed"], list):
                arrivals |= dict.fromkeys(self.origins_read(run["id"]), run["arrival"])
        ids = [path.stem.rpartition("-")[2] for path in folder.path.glob(f"{step}.snapshot-*.parquet")]
        shares = {last: RunFolder(self.store / "shares" / self.name / step / snapshot["run_id"])}
        shares[last].path.mkdir(parents=True, exist_ok=True)
        for source in ids:
            if (rows := self.readable(folder.records, f"{step}.snapshot-{source}")) is None:
                continue
            of_origin = {each: min(arrivals.get(file_origin(each), 0), last) for each in rows["_origin"].unique()}
            arrival = rows["_origin"].cast(pl.String).replace_strict(of_origin, return_dtype=pl.Int64)
            for number in set(of_origin.values()):
                share = shares.setdefault(number, RunFolder(shares[last].path.with_name(f"arrival-{number}")))
                share.save_records(f"step.share-{source}", rows.filter(arrival == number))
            shares[last].link(f"step.snapshot-{source}", folder, f"{step}.snapshot-{source}")
            shares[last].save_records(f"step.spared-{source}", rows.select("_key"))
        if folder.has_records(step):
            shares[last].link("step", folder, step)
        shares[last].save_note("step", {"sources": {source: {"alias": source, "missing": None} for source in ids}})
        for share in shares.values():
            share.flush("step")
        return [
            {"step": step, "arrival": number, "run_id": share.run_id, "has_snapshot": number == last}
            for number, share in shares.items()
        ]

    def step_keys(self) -> list[Row]:
        """The steps of the last run that did not fail, and any other that has state."""
        stateful = (("read", self.ledger), ("merge", self.snapshots), ("write", self.rows("feeds")))
        with_state = {row["step"]: action for action, rows in stateful for row in rows}
        ended_well = [run for run in self.runs.values() if isinstance(run["committed"], list)]
        actions = {step["name"]: step["action"] for run in ended_well[-1:] for step in self.steps(run)} | with_state
        return [
            {"step": name, "name": name, "action": actions[name], "has_state": name in with_state} for name in actions
        ]

    def origins_read(self, run_id: str) -> set[str]:
        folder = self.folder(run_id)
        listings = (self.readable(folder.records, path.stem) for path in folder.path.glob("*.listing.parquet"))
        return {origin for listing in listings if listing is not None for origin in listing["_origin"]}

    def numbers(self, run_id: str) -> Row:
        return {name: self.runs[run_id][name] for name in ("arrival", "corrections_seen")}

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.store / "runs" / self.name / run_id)

    @staticmethod
    def steps(run: Row) -> list[Row]:
        return [step for step in (run["metrics"] or {}).get("steps", ()) if step["status"] == "ok"]

    @staticmethod
    def readable(read: Any, *arguments: Any) -> Any:
        """A run that is damaged or gone must not keep the home from opening. Whatever needs it says so later."""
        try:
            return read(*arguments)
        except NoevaError:
            return None

    def rows(self, name: str) -> list[Row]:
        query = (table := self.tables[name]).select().filter_by(pipeline=self.name).order_by(*table.primary_key)
        return [dict(row) for row in op.get_bind().execute(query).mappings()]

    def update(self, name: str, rows: list[Row]) -> None:
        table = self.tables[name]
        for row in rows:
            key = {column.name: row[column.name] for column in table.primary_key}
            op.execute(table.update().filter_by(**key).values({new: row[new] for new in _NEW_COLUMNS[name]}))

    def add(self, name: str, rows: list[Row]) -> None:
        op.bulk_insert(self.tables[name], [row | {"pipeline": self.name} for row in rows])
