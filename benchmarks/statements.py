"""The reference pipeline against hand-written polars and DuckDB."""

import os
import shutil
import statistics
import subprocess
import sys

from benchmarks.measure import (
    MONTH_END,
    NOEVA,
    ROOT,
    ROUNDS,
    SAMPLE,
    made_once,
    noeva_run,
    require_same_bytes,
    same_names,
)


def statements(rows, accounts):
    def generate(folder):  # in a process of its own, or its memory would count as that of every later child
        subprocess.run([sys.executable, ROOT / "benchmarks/gen.py", folder, str(rows), str(accounts)], check=True)

    return made_once(f"statements-{rows}-{accounts}", generate)


def _compared(bench, rows, accounts, baselines):
    source = statements(rows, accounts)
    commands = {"noeva": lambda out: noeva_run(SAMPLE, input=source, output=out, max_records=rows)}
    for name in baselines:
        commands[name] = lambda out, name=name: [sys.executable, ROOT / f"benchmarks/base_{name}.py", source, out]
    ours, polars, *others = bench.side_by_side(f"{rows:,} rows, {accounts:,} accounts", commands)
    require_same_bytes(same_names(ours.output, polars.output, "movimenti-*"))
    return ours, polars, *others


def large(bench):
    ours, polars, duckdb = _compared(bench, 10_000_000, 1_000, ["polars", "duckdb"])
    require_same_bytes(
        (ours.output / f"movimenti-{folder.name.partition('=')[2]}.csv", folder / "data_0.csv")
        for folder in duckdb.output.glob("conto=*")
    )
    bench.target("10 million rows, times polars", ours.seconds / polars.seconds, 1.2)
    bench.target("10 million rows, times DuckDB", ours.seconds / duckdb.seconds, 1)
    bench.target("10 million rows, peak GB", ours.gigabytes, 1.5)


def again(bench):
    """The 10 million rows a second time, and a third time with one more file."""
    rounds, inbox = [], bench.scratch / "inbox"

    def run(out, reuses=True):
        return noeva_run(SAMPLE, reuses, input=inbox, output=out, max_records=11_000_000)

    for number in range(ROUNDS):
        shutil.rmtree(inbox, ignore_errors=True)
        shutil.copytree(statements(10_000_000, 1_000), inbox, copy_function=os.link)
        with bench.in_home(f"again-{number}") as home:
            first = bench.time(run)
            stored = sum(path.stat().st_size for path in (home / "store").rglob("*")) / 1e9
            same = bench.time(run, after=first)
            (inbox / "one-more.csv").write_text("conto;data;descrizione;importo\nIT000001;2026-01-01;one more;1.00\n")
            rounds.append((first.seconds, same.seconds, bench.time(run, after=first).seconds, stored))
        shutil.rmtree(home)
    afresh = bench.time(lambda out: run(out, reuses=False))
    first_time, same, added, stored = map(statistics.median, zip(*rounds, strict=True))
    print(f"\n10,000,000 rows: {first_time:.2f} s\n  again: {same:.2f} s\n  with one more file: {added:.2f} s")
    require_same_bytes(same_names(first.output, afresh.output))
    bench.target("nothing changed, times the first run", same / first_time, 0.25)
    bench.target("the store after the first run, GB", stored, 0.5)


def medium(bench):
    ours, polars = _compared(bench, 1_000_000, 1_000, ["polars"])
    bench.target("1 million rows, times polars", ours.seconds / polars.seconds, 2.3)


def accounts(bench):
    ours, polars = _compared(bench, 1_000_000, 50_000, ["polars"])
    bench.target("50,000 accounts, times polars", ours.seconds / polars.seconds, 1.5)


def startup(bench):
    def month_end(out):
        """Its first run in a home that has had another pipeline's, since a second one would find no new file."""
        project = shutil.copytree(MONTH_END.parent, out.with_name("month_end"), ignore=shutil.ignore_patterns("out"))
        home = shutil.copytree(bench.environment["NOEVA_HOME"], out.with_name("home"))
        return ["env", f"NOEVA_HOME={home}", *noeva_run(project / MONTH_END.name)]

    imports, sample, whole_flow, usage = bench.side_by_side(
        "Start-up",
        {
            "import dagster, polars": lambda _: [sys.executable, "-c", "import dagster, polars"],
            "the sample": lambda out: noeva_run(SAMPLE, output=out),
            "month_end": month_end,
            "noeva --help": lambda _: [NOEVA, "--help"],
        },
    )
    bench.target("the sample, times the import", sample.seconds / imports.seconds, 4)
    bench.target("month_end, times the import", whole_flow.seconds / imports.seconds, 2.5)
    bench.target("--help, times the import", usage.seconds / imports.seconds, 1 / 3)
