"""Kills runs with SIGKILL at seeded moments, and checks that nothing is lost. Usage: python -m benchmarks.crash [RUNS]

After the kill, each delivered file or table must be the whole old one or the whole new one. The same command, given
again, must leave what an undisturbed one leaves.
"""

import hashlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.crash_projects import PROJECTS, query
from noeva_dagster.cli.main import invoke
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import REVISION

RUNS, OPENED = ".noeva/store/runs/*/*", ".noeva/locks/.operations.lock"
# Commands are forked from a process that has done their imports, which halves the time.
FORKS = multiprocessing.get_context("forkserver")
IMPORTS = [
    "noeva_dagster.orchestration.launch",
    "noeva_dagster.cli.main",
    "noeva_dagster.cli.display",
    "alembic.command",
]


def delivered(folder):
    files = {str(path): path for name in ("out", "months") for path in folder.glob(f"{name}/*") if path.is_file()}
    for step, sha256 in query(folder, "select step, sha256 from feeds"):
        files[step] = folder / ".noeva/store/files" / sha256[:2] / sha256
    found = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    if (folder / "books.db").exists():
        for (name,) in query(folder, "select name from sqlite_master where name in ('latest', 'every')", "books.db"):
            found[name] = sorted(query(folder, f"select * from {name}", "books.db"))
    return found


def lost_copies(folder):
    named = (
        query(folder, "select kept from noeva_loads where kept != ''", "books.db") if any(folder.glob("*.db")) else ()
    )
    return [name for (name,) in named if not any(folder.glob(f".noeva/store/loads/*/*/{name}.parquet"))]


def is_whole(found, old, new, is_replay):
    """A replay of several runs loads each in a transaction of its own."""
    is_between = is_replay and isinstance(found, list) and Counter(old) <= Counter(found) <= Counter(new)
    return found in (old, new) or is_between


def left_by(folder):
    pipelines = query(folder, "select distinct pipeline from executions order by 1")
    letters = [DeadLetters(Home(folder / ".noeva"), name) for (name,) in pipelines]
    return {
        "delivered files": delivered(folder),
        "dead letters": [(sorted(each.open().collect()["id"]), each.counts()) for each in letters],
        "the ledger": sorted(query(folder, "select pipeline, step, name, sha256 from taken_files")),
        "the shares": sorted(query(folder, "select pipeline, step, has_snapshot from shares")),
        "lost copies of loaded rows": lost_copies(folder),
        "the inbox and its archives": {
            path: path.read_bytes() for name in ("in", "archive", "quarantine") for path in folder.glob(f"{name}/*")
        },
        "the moves": sorted(query(folder, "select name, sha256, folder, name_there from moves")),
        "unfinished runs": query(folder, "select id from executions where status = 'running'"),
        "temporary files": [*folder.rglob("*.tmp"), *folder.glob("work/*")],
    }


def processes_in(folder):
    listed = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if str(folder) in line]


def command(arguments, output):
    with output.open("wb") as file:
        os.dup2(file.fileno(), 1)
    with output.with_suffix(".errors").open("wb") as file:
        os.dup2(file.fileno(), 2)
    sys.exit(invoke(list(map(str, arguments))))


def noeva(folder, *arguments, kill=None):
    """What it prints. `kill` is a pattern in the folder, and the seconds to wait once one more file matches it."""
    output, earlier = folder.with_suffix(".output"), kill and len(list(folder.glob(kill[0])))
    (worker := FORKS.Process(target=command, args=(arguments, output))).start()
    if kill:
        while worker.is_alive() and len(list(folder.glob(kill[0]))) == earlier:
            time.sleep(0.005)
        time.sleep(kill[1])
        worker.kill()
    worker.join()
    if worker.exitcode not in (0, 2, -signal.SIGKILL):
        said = output.read_text() + output.with_suffix(".errors").read_text()
        print(f"{folder.name}, `{arguments[0]}` ended with {worker.exitcode}: {said}", flush=True)
        sys.exit(1)
    return output.read_text()


def moments(folder, run):
    """Makes the undisturbed run. By aim, gives the files after which to kill, each with the time that its work took.

    Most of a small run is Dagster's own time, so most kills are aimed: at a step, the commit or the migration.
    """
    is_old = not is_migrated(folder)
    summary, ended = json.loads(run()), time.time()
    (own,) = folder.glob(f".noeva/store/runs/*/{summary['run_id']}")
    began, last = (own / ".inputs.json").stat().st_mtime, f"{summary['steps'][-1]['name']}.json"
    aims = {
        "anywhere": [(f"{RUNS}/.inputs.json", ended - began)],
        "commit": [
            (f"{RUNS}/{last}", ended - (own / last).stat().st_mtime + summary["steps"][-1]["elapsed_ms"] / 1000)
        ],
    }
    for step in summary["steps"]:
        aim = {"read": "read", "write": "write", "load": "write"}.get(step["action"], "other")
        aims.setdefault(aim, []).append((f"{RUNS}/{step['name']}.json", step["elapsed_ms"] / 1000))
    if not is_old:
        return list(aims.values())
    # Dagster's folder is made once the migration is over, and its tables before the run begins.
    opened, migrated = ((folder / name).stat().st_mtime for name in (OPENED, ".noeva/dagster/dagster.yaml"))
    return [*aims.values(), [(OPENED, began - opened)], *[[(OPENED, migrated - opened)]] * 2 * len(aims)]


def is_migrated(folder):
    return query(folder, "select version_num from alembic_version") == [(REVISION,)]


def phase(folder, saved, steps):
    """Where the last run was when it was killed."""
    if not is_migrated(folder):
        return "migrating"
    if len(list(folder.glob(RUNS))) == len(list(saved.glob(RUNS))):
        return "starting"
    last = max(folder.glob(RUNS), key=lambda path: path.stat().st_mtime)
    reports = [json.loads(path.read_bytes()) for path in last.glob("[!.]*.json") if ".note." not in path.name]
    if query(folder, f"select 1 from executions where id = '{last.name}' and status != 'running'"):
        return "after a commit"
    for action in (report["action"] for report in reports if report["status"] == "running"):
        return {"read": "reading", "write": "delivering", "load": "delivering"}.get(action, "working and storing")
    return "committing" if len(reports) == steps else "between steps"


def crashes(prepare, folder, seeded):
    folder.mkdir()
    arguments = prepare(folder, partial(noeva, folder))
    run = partial(noeva, folder, *arguments, "--json")
    old, saved = delivered(folder), shutil.copytree(folder, folder.with_suffix(".saved"))
    aims, expected = moments(folder, run), left_by(folder)
    steps, new = json.loads(folder.with_suffix(".output").read_text())["steps_total"], expected["delivered files"]
    run()
    expected_twice = left_by(folder)  # a run that is killed after its commit has happened
    while True:
        shutil.rmtree(folder)
        shutil.copytree(saved, folder)
        pattern, longest = seeded.choice(seeded.choice(aims))
        if run(kill=(pattern, wait := seeded.random() * longest)):  # too late
            continue
        where, found = phase(folder, saved, steps), delivered(folder)
        faults = [
            f"{name} is not whole"
            for name in {*old, *found}
            if not is_whole(found.get(name), old.get(name), new[name], arguments[0] == "replay")
        ]
        run()
        wanted = expected_twice if where == "after a commit" else expected
        faults += [f"{what} differ" for what, now in left_by(folder).items() if now != wanted[what]]
        faults += [f"left running: {line}" for line in processes_in(folder)]
        for fault in faults:
            print(f"{folder.name}, killed {wait:.3f} s after {pattern}, {where}: {fault}", flush=True)
        yield where, len(faults)


def trials(name, count):
    FORKS.set_forkserver_preload(IMPORTS)
    with tempfile.TemporaryDirectory() as scratch:
        results = list(islice(crashes(PROJECTS[name], Path(scratch, name), random.Random(name)), count))
    print(f"{name}: {in_words(results)}", flush=True)
    return results


def main(runs):
    for name in ("NOEVA_HOME", "DAGSTER_HOME"):
        os.environ.pop(name, None)
    # Not threads: one that starts a child may read the exit code of another's, which then gets 255.
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        each = pool.map(trials, PROJECTS, ((runs + n) // len(PROJECTS) for n in range(len(PROJECTS))))
        results = [result for of_one in each for result in of_one]
    print(f"In all: {in_words(results)}")
    return any(faults for _, faults in results)


def in_words(results):
    phases = ", ".join(f"{count} {where}" for where, count in Counter(where for where, _ in results).most_common())
    return f"{len(results)} runs killed ({phases}), {sum(faults for _, faults in results)} faults"


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
