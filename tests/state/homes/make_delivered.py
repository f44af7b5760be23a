"""Writes a project whose pipelines have a past of deliveries: books, tables, moved files and undone fixes.

Usage: PYTHONPATH=<the source of a release> python tests/state/homes/make_delivered.py

It uses only the `noeva` command, so the home has that release's format. Each function below makes one pipeline, whose
files lie in the folder of its name. All tables are in `tables.db`. `tests/state/test_upgrade_deliveries.py` says what
must go on working.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

EXIT_CODES = {"success": 0, "failure": 1, "partial": 2}

PARSE = "{name: rows, action: parse, format: csv}"
CHECK = "{name: checked, action: validate, fields: {id: text, amount: integer}}"
TOTALS = "{name: totals, action: aggregate, by: [id], fields: {amount: {sum: amount}}}"
PER_INPUT = "{name: result, action: serialize, format: csv, group_by: _file, file_name: '{{_file}}'}"
PER_RUN = "{name: result, action: serialize, format: csv, file_name: '{{run_id}}.csv'}"


def noeva(*arguments: str, ends: str = "success") -> str:
    command = [Path(sys.executable).with_name("noeva"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != EXIT_CODES[ends]:
        raise SystemExit(f"`noeva {' '.join(arguments)}` did not end as {ends}:\n{done.stderr}")
    return done.stdout


def write(name: str, *lines: str) -> None:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def define(pipeline: str, *steps: str) -> None:
    items = [f"  - {step}" for step in steps]
    write(f"{pipeline}.yaml", f"name: {pipeline}", "dead_letters: refused", "steps:", *items)


def read_step(pipeline: str, *options: str) -> str:
    return "{" + ", ".join(["name: files", "action: read", f"from: {pipeline}/in", *options]) + "}"


def write_step(pipeline: str) -> str:
    return f"{{name: delivered, action: write, to: {pipeline}/out}}"


def load_step(table: str, *options: str) -> str:
    target = ["url: 'sqlite:///tables.db'", f"table: {table}"]
    return "{" + ", ".join(["name: stored", "action: load", *target, *options]) + "}"


def arrive(pipeline: str, file: str, *rows: str) -> None:
    write(f"{pipeline}/in/{file}", "id,amount", *rows)


def run(pipeline: str, ends: str = "success") -> None:
    noeva("run", f"{pipeline}.yaml", ends=ends)


def letter_ids(pipeline: str) -> dict[str, str]:
    """The id of each open dead letter, by the `id` field of its row."""
    listed = noeva("dead-letters", "list", f"{pipeline}.yaml", "--format=jsonl")
    letters = [json.loads(line) for line in listed.splitlines()]
    return {letter["record"]["id"]: letter["id"] for letter in letters}


def statement(file: str, account: str, opening: int, closing: int, *movements: str) -> None:
    rows = [f"{movement},{account},{opening},{closing}" for movement in movements]
    write(f"book/in/{file}", "id,date,amount,account,opening,closing", *rows)


def make_book() -> dict[str, str]:
    """Proved statements become a book, which is written and loaded. Returns the id of each account's gap.

    Account A has true twins, an overlapping download and an open gap. The gap of account B is accepted.
    """
    fields = "{id: text, date: date, amount: integer, account: text, opening: integer, closing: integer}"
    define(
        "book",
        read_step("book", "only_new: true", "after: {taken: book/archive}"),
        PARSE,
        f"{{name: checked, action: validate, fields: {fields}}}",
        "{name: proved, action: reconcile}",
        "{name: book, action: accumulate, same: [account, date, amount, id]}",
        "{name: result, action: serialize, format: csv, columns: [id, amount], group_by: account,"
        " file_name: '{{account}}.csv'}",
        write_step("book"),
        load_step("book", "depends: book", "columns: [id, amount]"),
    )
    statement("a-january.csv", "A", 0, 94, "salary,2026-01-05,100", "coffee,2026-01-20,-3", "coffee,2026-01-20,-3")
    statement("b-january.csv", "B", 0, 10, "gift,2026-01-10,10")
    run("book")
    statement("a-overlap.csv", "A", 100, 54, "coffee,2026-01-20,-3", "coffee,2026-01-20,-3", "rent,2026-02-01,-40")
    run("book")
    statement("a-april.csv", "A", 34, 30, "tea,2026-04-02,-4")
    statement("b-march.csv", "B", 15, 17, "interest,2026-03-31,2")
    run("book", ends="partial")

    gaps = dict(re.findall(r"^\s*([AB]) .* gap (\w+) of", noeva("statements", "book.yaml"), re.MULTILINE))
    noeva("statements", "book.yaml", "--accept", gaps["B"])
    return gaps


def make_news() -> None:
    """A book with `emit: new` passes on what two overlapping exports add, to a file for each run and to a table."""
    define(
        "news",
        read_step("news", "only_new: true"),
        PARSE,
        CHECK,
        "{name: book, action: accumulate, same: [id, amount], emit: new}",
        PER_RUN,
        write_step("news"),
        load_step("news", "depends: book"),
    )
    arrive("news", "first.csv", "a,1", "b,2")
    run("news")
    arrive("news", "second.csv", "b,2", "c,3")
    run("news")


def make_appended() -> None:
    """Without `only_new`, three files are appended. One has since left the inbox, and one has grown."""
    define("appended", read_step("appended"), PARSE, CHECK, load_step("appended"))
    arrive("appended", "gone.csv", "gone,1")
    arrive("appended", "twins.csv", "twin,2", "twin,2")
    arrive("appended", "growing.csv", "early,3")
    run("appended")
    Path("appended/in/gone.csv").unlink()
    arrive("appended", "growing.csv", "early,3", "late,4")
    run("appended")


def make_daily() -> dict[str, str]:
    """With `only_new`, two exports of one name are appended. Returns the id of the first one's open dead letter."""
    define("daily", read_step("daily", "only_new: true"), PARSE, CHECK, load_step("daily"))
    arrive("daily", "export.csv", "monday,1", "mistyped,?")
    run("daily", ends="partial")
    arrive("daily", "export.csv", "tuesday,2")
    run("daily")
    return letter_ids("daily")


def make_totals() -> None:
    """Without `only_new`, the second run's totals have replaced those of the first."""
    define("totals", read_step("totals"), PARSE, CHECK, TOTALS, load_step("totals"))
    arrive("totals", "first.csv", "a,1", "a,2", "b,5")
    run("totals")
    arrive("totals", "second.csv", "a,10")
    run("totals")


def make_daily_totals() -> None:
    """With `only_new`, the totals of two runs stand side by side."""
    define("daily_totals", read_step("daily_totals", "only_new: true"), PARSE, CHECK, TOTALS, load_step("daily_totals"))
    arrive("daily_totals", "first.csv", "a,1", "a,2", "b,5")
    run("daily_totals")
    arrive("daily_totals", "second.csv", "a,10")
    run("daily_totals")


def make_upserted() -> dict[str, str]:
    """A second file sets two keys of the first anew, `b` through a fix. Returns the id of that dead letter."""
    load = load_step("upserted", "mode: upsert", "key: [id]")
    define("upserted", read_step("upserted", "only_new: true"), PARSE, CHECK, load)
    arrive("upserted", "first.csv", "a,1", "b,2", "c,3")
    run("upserted")
    arrive("upserted", "second.csv", "a,10", "b,?")
    run("upserted", ends="partial")
    ids = letter_ids("upserted")
    noeva("dead-letters", "fix", "upserted.yaml", ids["b"], "--set=amount=20")
    noeva("replay", "upserted.yaml")
    return ids


def make_moved() -> dict[str, str]:
    """One file is in the archive and one in quarantine. The move of a third failed, and is still due.

    Returns the id of the quarantined file's dead letter.
    """
    after = "after: {taken: moved/archive, refused: moved/quarantine}"
    define("moved", read_step("moved", "only_new: true", after), PARSE, CHECK, PER_INPUT, write_step("moved"))
    arrive("moved", "good.csv", "good,1")
    arrive("moved", "bad.csv", "bad,?")
    run("moved", ends="partial")

    archive = Path("moved/archive")
    aside = archive.rename("moved/aside")
    archive.write_text("a file in the way")
    arrive("moved", "stuck.csv", "stuck,2")
    run("moved")
    archive.unlink()
    aside.rename(archive)
    return letter_ids("moved")


def make_copies() -> None:
    """Each input is delivered under its own name. `only_new: content` has left a second download in the inbox."""
    define("copies", read_step("copies", "only_new: content"), PARSE, CHECK, PER_INPUT, write_step("copies"))
    arrive("copies", "rent.csv", "rent,100")
    run("copies")
    arrive("copies", "rent (1).csv", "rent,100")
    arrive("copies", "fee.csv", "fee,1")
    run("copies")


def make_payments() -> None:
    """Each run delivers a file of its own. Two took an `export.csv`, and the third failed after its delivery."""
    task = "{name: tell, command: test ! -e payments/down}"
    define("payments", read_step("payments", "only_new: true"), PARSE, CHECK, PER_RUN, write_step("payments"), task)
    arrive("payments", "export.csv", "monday,1")
    run("payments")
    arrive("payments", "export.csv", "tuesday,2")
    run("payments")
    arrive("payments", "urgent.csv", "urgent,3")
    write("payments/down", "")
    run("payments", ends="failure")
    Path("payments/down").unlink()


def make_undone() -> dict[str, str]:
    """Three fixes were delivered to a file and a table. Returns the ids of their dead letters.

    `kept` stands. `withdrawn` was undone and replayed. `due` was undone too, but the destinations still have it.
    """
    load = load_step("undone", "depends: checked")
    define("undone", read_step("undone", "only_new: true"), PARSE, CHECK, PER_INPUT, write_step("undone"), load)
    arrive("undone", "list.csv", "good,1", "kept,?", "withdrawn,?", "due,?")
    run("undone", ends="partial")
    ids = letter_ids("undone")
    noeva("dead-letters", "fix", "undone.yaml", *ids.values(), "--set=amount=7")
    noeva("replay", "undone.yaml")
    noeva("dead-letters", "reopen", "undone.yaml", ids["withdrawn"])
    noeva("replay", "undone.yaml", ends="partial")
    noeva("dead-letters", "reopen", "undone.yaml", ids["due"])
    return ids


def make() -> None:
    gaps = make_book()
    make_news()
    make_appended()
    make_totals()
    make_daily_totals()
    make_copies()
    make_payments()
    letters = make_daily() | make_upserted() | make_moved() | make_undone()
    write("facts.json", json.dumps({"gaps": gaps, "letters": letters}, indent=2))


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    os.environ |= {"LOGNAME": "tests", "COLUMNS": "200"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        shutil.rmtree(".noeva/locks")
        shutil.rmtree(".noeva/dagster")
        home_format = Path(".noeva/format").read_text().strip()
        shutil.make_archive(str(here / f"delivered-{home_format}"), "zip", folder)
