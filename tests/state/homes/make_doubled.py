"""Writes a project whose two books have the rent twice, since the bank reworded it in a second export.

Usage: PYTHONPATH=<the source of release 0.2.0> python tests/state/homes/make_doubled.py
"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from make_delivered import PARSE, define, run, write

FIELDS = "{text: text, date: date, amount: integer, opening: integer, closing: integer}"
HEADER = "text,date,amount,opening,closing"
FILE_NAMES = {"all": "book.csv", "new": "{{run_id}}.csv"}  # by `emit`, which names the pipeline and its destination


def make() -> None:
    for emit, file_name in FILE_NAMES.items():
        define(
            emit,
            "{name: files, action: read, from: in, only_new: true}",
            PARSE,
            f"{{name: checked, action: validate, fields: {FIELDS}}}",
            "{name: proved, action: reconcile}",
            f"{{name: book, action: accumulate, same: [date, amount, text], emit: {emit}}}",
            f"{{name: result, action: serialize, format: csv, columns: [text], file_name: '{file_name}'}}",
            f"{{name: delivered, action: write, to: {emit}}}",
        )
    exports = {
        "a.csv": ["Rent,2026-01-05,-40,100,75", "Sale,2026-01-20,15,100,75"],
        "b.csv": ["Landlord,2026-01-05,-40,100,76", "Sale,2026-01-20,15,100,76", "Tip,2026-01-25,1,100,76"],
    }
    for name, rows in exports.items():
        write(f"in/{name}", HEADER, *rows)
        for emit in FILE_NAMES:
            run(emit)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        shutil.rmtree(".noeva/locks")
        shutil.rmtree(".noeva/dagster")
        shutil.make_archive(str(here / "doubled-2"), "zip", folder)
