"""What a day costs in a home that has had 1,000 arrivals, against one that has had 30."""

import os
import shutil
import subprocess
import sys

from benchmarks.gen_days import ROWS_A_DAY, add_statement
from benchmarks.measure import NOEVA, ROOT, made_once

YOUNG, OLD = 30, 1_000
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _filled(days):
    def fill(folder):  # in a process of its own, or its memory would count as that of every later child
        environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
        environment["NOEVA_HOME"] = str(folder / ".noeva")
        command = [sys.executable, "-m", "benchmarks.gen_days", folder, str(days)]
        subprocess.run(command, cwd=ROOT, env=environment, check=True)

    return made_once(f"month-end-{days}", fill)


def _noeva(project, command, *options):
    return ["env", f"NOEVA_HOME={project / '.noeva'}", NOEVA, command, project / "pipeline.yaml", *options]


def _trace_of_last_day(project):
    last_day = len(list((project / "inbox").iterdir())) - 1
    return _noeva(project, "trace", "--where", f"description=Invoice {last_day}-1")


def _trace_of_nothing(project):
    return _noeva(project, "trace", "--where", "description=none", "--json")


def _peak_memory(command, bench):
    """From a small process, since a child of this one would never show less than this one's memory."""
    arguments = [sys.executable, "-c", PEAK_OF_CHILD, *command]
    return int(subprocess.run(arguments, env=bench.environment, capture_output=True, check=True).stdout)


def _one_more_day(project):
    add_statement(project)
    return _noeva(project, "run", "--json")


def _require_right(project, bench):
    days = len(list((project / "inbox").iterdir()))
    book = (project / "out/accounts/5550001.csv").read_text().splitlines()
    traced = subprocess.run(_trace_of_last_day(project), env=bench.environment, capture_output=True, text=True)
    if len(book) != 1 + days * ROWS_A_DAY or "delivered in 5550001.csv" not in traced.stdout:
        sys.exit("the output is wrong")


def age(bench):
    young, old = (shutil.copytree(_filled(days), bench.scratch / f"month-end-{days}") for days in (YOUNG, OLD))
    little, much = (_peak_memory(_trace_of_nothing(project), bench) for project in (young, old))
    print(f"\nAfter {OLD:,} arrivals")
    bench.target(f"the memory of a trace that finds nothing, times after {YOUNG}", much / little, 1.5)
    commands = {
        "statements": lambda project: _noeva(project, "statements"),
        "a trace": _trace_of_last_day,
        "a trace that finds nothing": _trace_of_nothing,
        "one more day": _one_more_day,
    }
    for name, command in commands.items():
        homes = {
            f"after {YOUNG} arrivals": lambda _, command=command: command(young),
            f"after {OLD:,}": lambda _, command=command: command(old),
        }
        early, late = bench.side_by_side(name.capitalize(), homes)
        bench.target(f"{name} after {OLD:,} arrivals, times after {YOUNG}", late.seconds / early.seconds, 1.5)
    for project in (young, old):
        _require_right(project, bench)
