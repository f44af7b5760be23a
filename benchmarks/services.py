"""How soon a service starts, and what a check costs."""

import os
import shutil
import sqlite3
import subprocess
import time
import timeit
from datetime import UTC, datetime

from benchmarks.measure import NOEVA, noeva_run
from benchmarks.programs import small_files
from tests.support import free_port

DELAY, ARRIVALS, IDLE = 0.5, 5, 40
SERVICE = """
name: {name}
trigger: {{every: 1h, files: files, events: [{{watch: {source}, delay: 500ms}}]}}
steps: [{{name: files, action: read, from: {source}, only_new: true}}]
"""


def services(bench):
    _check(bench)
    _arrival(bench)


def _check(bench):
    os.environ["NOEVA_HOME"] = bench.environment["NOEVA_HOME"]
    from noeva_dagster import load_pipeline
    from noeva_dagster.runs.run import Services
    from noeva_dagster.service.checks import Cursor, Service

    source = small_files(10_000)
    (definition := bench.scratch / "taken.yaml").write_text(SERVICE.format(name="taken", source=source))
    bench.time(lambda _: noeva_run(definition))
    pipeline = load_pipeline(definition)
    check = min(timeit.repeat(lambda: Service(pipeline, Services(), Cursor()).wants_a_run(), number=1, repeat=9))
    listing = min(timeit.repeat(lambda: [file.stat().st_size for file in os.scandir(source)], number=1, repeat=9))
    print(f"\n10,000 files already taken\n  a check: {check * 1000:.0f} ms\n  listing them: {listing * 1000:.0f} ms")
    bench.target("a check, times the listing", check / listing, 5)


def _arrival(bench):
    project = bench.scratch / "service"
    subprocess.run([NOEVA, "init", project], check=True, capture_output=True)
    shutil.rmtree(project / "assets/movimenti_per_conto")
    (inbox := project / "inbox").mkdir()
    (project / "assets/service.yaml").write_text(SERVICE.format(name="service", source=inbox))
    database = sqlite3.connect(bench.scratch / "home/operations.db")

    def starts():
        query = "select started_at from executions where pipeline = 'service' and status = 'success' order by 1"
        return [datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp() for (at,) in database.execute(query)]

    command, waits = [NOEVA, "serve", "--port", str(free_port()), f"--console-port={free_port()}"], []
    log = project / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=project, env=bench.environment, stderr=file) as server:
        try:
            for number in range(ARRIVALS + 1):  # the first waits for `serve` itself
                (inbox / str(number)).touch()
                arrived = time.time()
                while len(starts()) <= number:
                    time.sleep(0.2)
                waits.append(starts()[-1] - arrived - DELAY)
                time.sleep(3 + number)  # so that files arrive at every point between two ticks
            before = log.stat().st_size, len(starts())
            time.sleep(IDLE)
            traces = log.stat().st_size - before[0] + len(starts()) - before[1]
        finally:
            server.terminate()
    print(f"\nFrom a file's arrival to its run, beyond the delay: {', '.join(f'{wait:.1f} s' for wait in waits[1:])}")
    bench.target("the longest wait, in seconds", max(waits[1:]), 10)
    bench.target(f"runs and log bytes in {IDLE} idle seconds", traces, 0)
