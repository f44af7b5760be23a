"""What a task costs, against a bare Dagster asset with one check."""

import sys

from benchmarks.measure import noeva_run

BARE = """
import os, sys
import dagster as dg

def asset(n):
    check = dg.AssetCheckSpec("fine", asset=f"s{n}")

    @dg.asset(name=f"s{n}", deps=[f"s{n - 1}"] if n else [], check_specs=[check])
    def step():
        return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=True)])

    return step

os.environ["DAGSTER_HOME"] = sys.argv[2]
quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
dg.materialize([asset(n) for n in range(int(sys.argv[1]))], instance=dg.DagsterInstance.get(), run_config=quiet)
"""
SETTINGS = """
telemetry: {enabled: false}
compute_logs: {module: dagster._core.storage.noop_compute_log_manager, class: NoOpComputeLogManager}
"""


def tasks(bench):
    """A step's cost is what 50 more of them add."""
    (instance := bench.scratch / "bare").mkdir()
    (instance / "dagster.yaml").write_text(SETTINGS)
    commands = {}
    for count in (1, 51):
        steps = "".join(f"- {{name: s{n}, command: 'true'}}\n" for n in range(count))
        (flow := bench.scratch / f"flow{count}.yaml").write_text(f"name: flow{count}\nsteps:\n{steps}")
        commands[f"noeva, {count}"] = lambda _, flow=flow: noeva_run(flow)
        commands[f"Dagster, {count}"] = lambda _, count=count: [sys.executable, "-c", BARE, count, instance]
    bench.time(commands["Dagster, 1"])
    ours_one, bare_one, ours, bare = (run.seconds for run in bench.side_by_side("Steps that do nothing", commands))
    print(f"  per step: noeva {(ours - ours_one) * 20:.0f} ms, Dagster {(bare - bare_one) * 20:.0f} ms")
    bench.target("a command, times a bare asset", (ours - ours_one) / (bare - bare_one), 1.5)
