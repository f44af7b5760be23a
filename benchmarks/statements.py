"""The reference pipeline against hand-written polars and DuckDB."""

import subprocess
import sys

from benchmarks.measure import NOEVA, ROOT, SAMPLE, made_once, noeva_run, require_same_bytes, same_names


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
    bench.target("10 million rows, times polars", ours.seconds / polars.seconds, 1.5)
    bench.target("10 million rows, times DuckDB", ours.seconds / duckdb.seconds, 1)
    bench.target("10 million rows, peak GB", ours.gigabytes, 2.5)


def medium(bench):
    _compared(bench, 1_000_000, 1_000, ["polars"])


def accounts(bench):
    ours, polars = _compared(bench, 1_000_000, 50_000, ["polars"])
    bench.target("50,000 accounts, times polars", ours.seconds / polars.seconds, 2)


def startup(bench):
    imports, sample, usage = bench.side_by_side(
        "Start-up",
        {
            "import dagster, polars": lambda _: [sys.executable, "-c", "import dagster, polars"],
            "the sample": lambda out: noeva_run(SAMPLE, output=out),
            "noeva --help": lambda _: [NOEVA, "--help"],
        },
    )
    bench.target("the sample, times the import", sample.seconds / imports.seconds, 4)
    bench.target("--help, times the import", usage.seconds / imports.seconds, 1 / 3)
