"""Usage: python -m benchmarks.gen_days FOLDER DAYS

Makes a copy of `assets/month_end` that has had one statement a day, and `noeva gc` with its 30 days of retention.

The last 30 days are real runs, without Dagster. The days before are one real run, which is then split into an arrival
for each of its files: a row for its run, its log, and its share of the book. They have no kept input.
"""

import shutil
import sys
import uuid
from datetime import date, timedelta
from pathlib import Path

from benchmarks.measure import MONTH_END

KEPT_RUNS, ROWS_A_DAY = 30, 10
FIRST_DAY = date(2020, 1, 1)


def add_statement(project):
    """That of the next day. Each of its movements has a description of its own."""
    number = len(list((project / "inbox").iterdir()))
    day = FIRST_DAY + timedelta(number)
    amounts = range(1, ROWS_A_DAY + 1)
    lines = [
        "Konto;5550001",
        f"Anfangssaldo;{number * sum(amounts)},00",
        "Buchungstag;Verwendungszweck;Betrag",
        *(f"{day:%d.%m.%Y};Invoice {number}-{amount};{amount},00" for amount in amounts),
        f"Endsaldo;{(number + 1) * sum(amounts)},00",
    ]
    (project / f"inbox/talbank-{day}.csv").write_text("\n".join(lines) + "\n")


def _run(pipeline):
    from noeva_dagster.runs.loop import execute
    from noeva_dagster.runs.request import RunRequest
    from noeva_dagster.runs.run import PipelineRun

    run = execute(PipelineRun(pipeline, RunRequest(run_id=str(uuid.uuid4()), steps=list(pipeline.graph.steps))))
    if run.summary.status != "success":
        sys.exit(f"a run that fills the home was no success: {run.summary.first_error}")


def _split_into_arrivals(pipeline):
    from noeva_dagster.model.records import ORIGIN
    from noeva_dagster.state import tables
    from noeva_dagster.state.run_folder import RunFolder
    from noeva_dagster.state.shares import STEP, Shares
    from noeva_dagster.steps.accumulate.files import NEW, ROWS, listed_in

    home = pipeline.home
    whole = Shares(home, pipeline.name, "book").latest()
    rows, new, note = whole.records(STEP + ROWS), whole.records(STEP + NEW), whole.note(STEP)
    (run,) = home.operations.find(tables.executions)
    (share_row,) = home.operations.find(tables.shares)
    log = home.operations.find(tables.logs)
    with home.operations.transaction() as operations:
        for arrival, file in enumerate(listed_in(whole), 1):
            run_id = str(uuid.uuid4()) if arrival > 1 else run["id"]
            share = RunFolder(whole.path.with_name(run_id))
            own = rows.filter(rows[ORIGIN] == file.origin)
            share.save_records(STEP + ROWS, own)
            share.save_records(STEP + NEW, new.filter(new[ORIGIN] == file.origin))
            share.save_note(STEP, note | {"files": [file], "height": own.height, "size": int(own.estimated_size())})

            operations.put(tables.executions, {**run, "id": run_id, "number": arrival, "arrival": arrival})
            operations.put(tables.shares, {**share_row, "run_id": run_id, "arrival": arrival})
            if arrival > 1:
                operations.add(tables.logs, [{**entry, "id": None, "execution_id": run_id} for entry in log])
            operations.update(tables.statements, {"arrival": arrival}, origin=file.origin)
            operations.update(tables.file_versions, {"arrival": arrival}, origin=file.origin)
            operations.update(tables.taken_files, {"arrival": arrival, "run_id": run_id}, origin=file.origin)


def main(project, days):
    from noeva_dagster import load_pipeline
    from noeva_dagster.orchestration.upkeep import collect_garbage

    shutil.copytree(MONTH_END.parent, project, ignore=shutil.ignore_patterns("inbox", "out", ".*"), dirs_exist_ok=True)
    (project / "inbox").mkdir()
    pipeline = load_pipeline(project / "pipeline.yaml")
    if days > KEPT_RUNS:
        for _ in range(days - KEPT_RUNS):
            add_statement(project)
        _run(pipeline)
        _split_into_arrivals(pipeline)
    for _ in range(KEPT_RUNS):
        add_statement(project)
        _run(pipeline)
    collect_garbage(project, keep_days=0, keep_runs=KEPT_RUNS)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]))
