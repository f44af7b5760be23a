"""`shards` over Celery's workers, with a program that waits."""

import subprocess
from contextlib import ExitStack

from benchmarks.measure import noeva_run, require_same_bytes, same_names
from benchmarks.programs import small_files
from tests.cluster.support import configure, worker
from tests.servers import postgres, redis_server
from tests.support import free_port

FILES, WORKERS = 240, 4
DEFINITION = """
name: waits
params: {input: in, output: out, shards: 1}
steps:
  - {name: files, action: read, from: "{{input}}"}
  - name: waited
    action: process
    executable: /bin/sh
    args: [-c, "/bin/sleep 1 && /bin/cp ingresso/* uscita && echo 1"]
    timeout_ms: 10000
    shards: "{{shards}}"
  - {name: delivered, action: write, to: "{{output}}"}
"""


def shards(bench):
    (folder := bench.scratch / "cluster").mkdir()
    (folder / "workspace.yaml").touch()
    (definition := folder / "pipeline.yaml").write_text(DEFINITION)
    home = {"NOEVA_HOME": str(folder / ".noeva")}

    def timed(source, count):
        command = ["env", f"NOEVA_HOME={home['NOEVA_HOME']}"]
        return bench.time(lambda out: command + noeva_run(definition, input=source, output=out, shards=count))

    with ExitStack() as stack:
        stack.enter_context(redis_server(port := free_port()))
        configure(folder, stack.enter_context(postgres()).url, f"redis://127.0.0.1:{port}/0")
        started = {"env": bench.environment | home, "stderr": subprocess.DEVNULL}
        stack.enter_context(worker(folder, **started))
        timed(small_files(1), 1)  # makes the tables
        idle, one = timed(small_files(1), 1), timed(small_files(FILES), 1)
        for _ in range(WORKERS - 1):
            stack.enter_context(worker(folder, **started))
        timed(small_files(1), WORKERS)  # by its end they have started
        several = timed(small_files(FILES), WORKERS)
    print(f"\n{FILES} files through a program that waits a second")
    print(f"  one worker: {one.seconds:.1f} s, and {idle.seconds:.1f} s for one file")
    print(f"  {WORKERS} workers: {several.seconds:.1f} s")
    require_same_bytes(same_names(one.output, several.output))
    bench.target(f"{WORKERS} workers, times one", several.seconds / one.seconds, 1 / 3)
