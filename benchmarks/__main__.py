"""Usage: python -m benchmarks [NAME ...]"""

import sys
import tempfile
from pathlib import Path

from benchmarks.age import age
from benchmarks.banks import bank_formats, book, one_day, proof
from benchmarks.beyond import beyond
from benchmarks.console import console, triage
from benchmarks.exports import exports
from benchmarks.feeds import feeds, sources
from benchmarks.layouts import layouts
from benchmarks.letters import history, replay
from benchmarks.load import load
from benchmarks.mail import mailbox
from benchmarks.measure import DATA, Bench
from benchmarks.programs import programs
from benchmarks.services import services
from benchmarks.shapes import many_files, orders, wide, workbook
from benchmarks.shaping import shaping
from benchmarks.shards import shards
from benchmarks.statements import accounts, again, large, medium, startup
from benchmarks.tasks import tasks

SIZES = startup, medium, accounts, large, again, orders, many_files, wide, workbook, beyond
STATEMENTS = exports, layouts, bank_formats, proof, book, one_day, replay, history, age
PROGRAMS = programs, shards, tasks, services, load, mailbox
FEEDS = feeds, shaping, sources, console, triage
ALL = {each.__name__: each for each in (*SIZES, *STATEMENTS, *PROGRAMS, *FEEDS)}

if unknown := [name for name in sys.argv[1:] if name not in ALL]:
    sys.exit(f"no benchmark {unknown[0]}; there are: {', '.join(ALL)}")
DATA.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir=DATA) as scratch:
    bench = Bench(Path(scratch))
    for name in sys.argv[1:] or ALL:
        ALL[name](bench)
print(f"\nMissed: {'; '.join(bench.missed)}" if bench.missed else "\nEvery target was met.")
sys.exit(bool(bench.missed))
