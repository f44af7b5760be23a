"""Timing whole processes, and reporting ratios against their targets."""

import filecmp
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = ROOT / ".bench"
NOEVA = Path(sys.executable).with_name("noeva")
SAMPLE = ROOT / "assets/movimenti_per_conto/pipeline.yaml"
MONTH_END = ROOT / "assets/month_end/pipeline.yaml"
ROUNDS = 3


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    output: Path

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


class Bench:
    def __init__(self, scratch):
        self.scratch = scratch
        self.missed = []
        ignored = ("PYTHONDONTWRITEBYTECODE", "DAGSTER_HOME")
        self.environment = {name: value for name, value in os.environ.items() if name not in ignored}
        self.environment["NOEVA_HOME"] = str(scratch / "home")
        self.time(lambda out: noeva_run(SAMPLE, output=out))  # makes the home and the bytecode, once

    def time(self, command, after=None):
        """`command` gets a new output path and an empty store, or those that the run `after` left."""
        output = after.output if after else Path(tempfile.mkdtemp(dir=self.scratch)) / "out"
        if not after:
            shutil.rmtree(self.scratch / "home/store/files", ignore_errors=True)
        arguments = [str(part) for part in command(output)]
        os.sync()
        started = time.perf_counter()
        process = subprocess.Popen(arguments, env=self.environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 2):
            sys.exit(f"failed with exit code {process.returncode}: {' '.join(arguments)}")
        return Measured(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output)

    @contextmanager
    def in_home(self, name):
        """A new one, which has had one run."""
        usual = self.environment["NOEVA_HOME"]
        os.environ["NOEVA_HOME"] = self.environment["NOEVA_HOME"] = str(self.scratch / name)
        try:
            self.time(lambda out: noeva_run(SAMPLE, output=out))
            yield self.scratch / name
        finally:
            os.environ["NOEVA_HOME"] = self.environment["NOEVA_HOME"] = usual

    def side_by_side(self, title, commands):
        """The median time and the highest memory of each command, taking turns."""
        rounds = [[self.time(command) for command in commands.values()] for _ in range(ROUNDS)]
        print(f"\n{title}")
        results = []
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
            seconds = statistics.median(run.seconds for run in runs)
            results.append(Measured(seconds, max(run.gigabytes for run in runs), runs[-1].output))
            print(f"  {name}: {results[-1]}  ({', '.join(f'{run.seconds:.2f}' for run in runs)})")
        return results

    def target(self, what, figure, at_most):
        print(f"  {what}: {figure:.3g}, target at most {at_most:.3g}: {'met' if figure <= at_most else 'MISSED'}")
        if figure > at_most:
            self.missed.append(what)


def noeva_run(definition, reuses=False, **params):
    settings = (part for name, value in params.items() for part in ("--set", f"{name}={value}"))
    return [NOEVA, "run", definition, "--json", *settings, *([] if reuses else ["--no-cache"])]


def require_same_bytes(pairs):
    pairs = list(pairs)
    if not pairs or not all(filecmp.cmp(ours, theirs, shallow=False) for ours, theirs in pairs):
        sys.exit("the outputs differ")
    print(f"  the {len(pairs):,} files are the same, byte for byte")


def same_names(ours, theirs, pattern="*"):
    names = {path.name for folder in (ours, theirs) for path in folder.glob(pattern)}
    return [(ours / name, theirs / name) for name in names]


def made_once(name, make):
    """Generated input is kept between benchmarks."""
    folder = DATA / name
    if not folder.exists():
        print(f"making {folder}", file=sys.stderr)
        partial = DATA / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(folder)
    return folder
