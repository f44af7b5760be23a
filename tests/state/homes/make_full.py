"""Writes a project with every kind of stored state. Usage: python tests/state/homes/make_full.py

It uses only the `noeva` command, so with PYTHONPATH set to a release's source it writes that release's format.
`tests/state/test_upgrade.py` says what must go on working. The vault's identity in it protects nothing.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

LEDGER = """
name: ledger
dead_letters: dead
steps:
  - {name: files, action: read, from: in, only_new: true}
  - {name: rows, action: parse, format: csv}
  - {name: checked, action: validate, fields: {id: text, amount: integer}}
  - {name: monthly, action: serialize, format: csv, group_by: _file, file_name: '{{_file}}'}
  - {name: months, action: write, to: months}
  - {name: all, action: merge, depends: checked}
  - {name: whole, action: serialize, format: csv, file_name: all.csv}
  - {name: link, action: write, to: 'feed:'}
"""
PRICES = """
name: prices
dead_letters: dead
steps:
  - {name: files, action: read, from: prices}
  - {name: rows, action: parse, format: csv}
  - {name: checked, action: validate, fields: {id: text, amount: integer}}
  - {name: whole, action: serialize, format: csv, file_name: prices.csv}
  - {name: delivered, action: write, to: out, max_shrink: 50%}
"""


def noeva(*arguments):
    command = [Path(sys.executable).with_name("noeva"), *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout


def write(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n")


def decide(definition, **amounts):
    listed = map(json.loads, noeva("dead-letters", "list", definition, "--format", "jsonl").splitlines())
    ids = {letter["record"]["id"]: letter["id"] for letter in listed}
    for name, amount in amounts.items():
        deed = ["discard"] if amount is None else ["fix", f"--set=amount={amount}"]
        noeva("dead-letters", *deed, definition, ids[name])
    return ids


def make():
    write("ledger.yaml", LEDGER)
    write("in/jan.csv", "id,amount", "a,1", "delivered,?", "waiting,?", "discarded,?", "open,?")
    noeva("run", "ledger.yaml")
    ids = decide("ledger.yaml", delivered=2, discarded=None)
    noeva("replay", "ledger.yaml")
    write("in/feb.csv", "id,amount", "a,100", "b,5")
    noeva("run", "ledger.yaml")
    decide("ledger.yaml", waiting=3)

    write("prices.yaml", PRICES)
    write("prices/list.csv", "id,amount", *(f"p{n},{n}" for n in range(9)), "wrong,?")
    noeva("plan", "prices.yaml", "--lock")
    noeva("run", "prices.yaml")
    ids |= decide("prices.yaml", wrong=9)
    noeva("replay", "prices.yaml")

    write("failed.yaml", PRICES.replace("name: prices", "name: failed", 1).replace("to: out", "to: blocked"))
    write("blocked", "a file in the way")
    failed = json.loads(noeva("run", "failed.yaml", "--json"))["run_id"]

    write("sealed.yaml", "name: sealed", "steps: [{name: say, command: echo hello, output: SAID}]")
    noeva("vault", "init")
    noeva("seal", "sealed.yaml")
    Path("sealed.yaml").unlink()
    write("facts.json", json.dumps({"ids": ids, "failed": failed, "feeds": noeva("feeds", "ledger.yaml")}))


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"NOEVA_VAULT_IDENTITY_FILE": f"{folder}/identity", "LOGNAME": "tests"}
        make()
        for gone in (".noeva/locks", ".noeva/dagster"):
            shutil.rmtree(gone)
        shutil.make_archive(str(here / f"full-{Path('.noeva/format').read_text().strip()}"), "zip", folder)
