"""A scratch project, and ways to run its pipeline."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
import zlib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import yaml
from click.testing import CliRunner

from noeva_dagster import DefinitionError, Pipeline, RunResult, load_pipeline
from noeva_dagster.cli.main import invoke
from noeva_dagster.runs.loop import execute
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.security.vault import SECRETS, Secrets
from noeva_dagster.state.home import Home

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "assets/movimenti_per_conto"
PUBLIC = ROOT.parent / "shared/public"
NOEVA = str(Path(sys.executable).with_name("noeva"))
NASTY = """it's "x" $(touch ran); touch ran"""
HEADER = "conto;data;descrizione;importo\n"


def needs(available, what):
    """Skips on a user's machine, and fails in CI, which must install it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def public(name):
    """A file or folder of the public test data, which is kept outside the project."""
    needs((PUBLIC / name).exists(), f"../shared/public/{name}")
    return PUBLIC / name


def wait_for(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def step(result, name):
    return next(report for report in result.steps if report.name == name)


def letters(result):
    return [
        letter | {key: json.loads(letter[key]) for key in ("record", "details")}
        for letter in result.refused().to_dicts()
    ]


class Project:
    def __init__(self, path):
        self.path = path

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def define(self, *steps, file="pipeline.yaml", **header):
        """Steps are named after their action, else s1, s2…, unless they say otherwise."""
        named = [{"name": options.get("action", f"s{n}")} | options for n, options in enumerate(steps, 1)]
        header = {key: value for key, value in ({"name": "p", "dead_letters": "dead"} | header).items() if value}
        return self.write(file, yaml.safe_dump(header | {"steps": named}, sort_keys=False, allow_unicode=True))

    def sample(self, **statements):
        """The reference pipeline, on its own statements or on these."""
        shutil.copy(SAMPLE / "pipeline.yaml", self.path)
        if not statements:
            shutil.copytree(SAMPLE / "estratti", self.path / "estratti", dirs_exist_ok=True)
        for name, content in statements.items():
            self.write(f"estratti/{name}.csv", content)
        return self

    def run(self, *steps, params=None, defaults=None, only=None, pipeline="pipeline.yaml", request=None, **header):
        """Everything that a run does but Dagster, which most tests do not need."""
        if steps:
            self.define(*steps, params=defaults, **header)
        if not isinstance(pipeline, Pipeline):
            pipeline = load_pipeline(self.path / pipeline)
        names = only or list(pipeline.graph.steps)
        run = PipelineRun(
            pipeline, RunRequest(run_id=str(uuid.uuid4()), steps=names, params=params or {}, **request or {})
        )
        return RunResult.of_run(execute(run))

    def replay(self, run_id=""):
        steps = load_pipeline(self.path / "pipeline.yaml").steps
        return self.run(only=[each.name for each in steps if each.gives.is_records], request={"replays": run_id})

    def letters(self, *options):
        listed = self.command("dead-letters", "list", ".", "--format", "jsonl", *options)
        return [json.loads(line) for line in listed.stdout.splitlines()]

    def fix(self, letter, **values):
        settings = (f"--set={name}={value}" for name, value in values.items())
        return self.command("dead-letters", "fix", ".", letter["id"], *settings)

    def answer(self, letter, choice):
        return self.command("dead-letters", "answer", ".", letter["id"], choice)

    def parse(self, content, *steps, name="a.csv", **options):
        self.write(f"in/{name}", content)
        return self.run({"action": "read", "from": "in"}, {"action": "parse", "format": "csv"} | options, *steps)

    def delivered(self, folder="out"):
        root = self.path / folder
        return {
            str(path.relative_to(root)): path.read_bytes().decode()
            for path in sorted(root.rglob("*"))
            if path.is_file()
        }

    def keep(self, **secrets):
        with Secrets(Home.of(self.path)).changing(SECRETS) as values:
            values |= secrets

    def stored_bytes(self, folder=".noeva"):
        """All that these files hold, with Parquet read and whatever Dagster compressed unpacked."""
        found = []
        for path in filter(Path.is_file, (self.path / folder).rglob("*")):
            found.append(content := path.read_bytes())
            if path.suffix == ".parquet":
                found.append(repr(pl.read_parquet(path, glob=False).to_dicts()).encode())
            elif content.startswith(b"SQLite format"):
                with closing(sqlite3.connect(path)) as database:
                    for (table,) in database.execute("select name from sqlite_master where type = 'table'").fetchall():
                        for value in (value for row in database.execute(f'select * from "{table}"') for value in row):
                            found.append(zlib.decompress(value) if isinstance(value, bytes) else str(value).encode())
        return b"\n".join(found)

    def command(self, *arguments):
        """`noeva`, in this process."""
        with CliRunner().isolation() as (stdout, stderr, _):
            exit_code = invoke([str(argument) for argument in arguments])
            sys.stdout.flush()
            sys.stderr.flush()
            return SimpleNamespace(
                exit_code=exit_code, stdout=stdout.getvalue().decode(), stderr=stderr.getvalue().decode()
            )

    def noeva(self, *arguments, **options):
        command = [NOEVA, *map(str, arguments)]
        return subprocess.run(
            command, **{"cwd": self.path, "capture_output": True, "text": True, "timeout": 120} | options
        )

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([NOEVA, *map(str, arguments)], cwd=self.path, text=True, **pipes | options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def program(text, *args, **options):
    """A `process` step that runs this shell text, with its folders in `work`."""
    step = {"action": "process", "executable": "/bin/sh", "args": ["-c", text, *args], "timeout_ms": 60_000}
    return step | {"pass_env": ["PATH"], "base_dir": "work"} | options


def capturing(text, name="X"):
    """A step whose output is this text."""
    return {"name": f"capture_{name}", "command": ["printf", "%s", text], "output": name}


def outputs(result):
    assert [report.error for report in result.steps if report.error] == []
    return [report.output for report in result.steps]


def refusal(project, *steps, **header):
    """Why this definition does not load."""
    with pytest.raises(DefinitionError) as refused:
        load_pipeline(project.define(*steps, **header))
    return str(refused.value)


def is_alive(pid):
    """A zombie is not: in a container nothing may ever collect it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def pids_in(path, count):
    """The process ids that a program writes to this file, once they are all there."""
    wait_for(lambda: path.exists() and len(path.read_text().split()) >= count)
    return [int(pid) for pid in path.read_text().split()]


def without_root_powers():
    """What to put before a command so that permissions bind it."""
    if os.geteuid():
        return []
    needs(shutil.which("setpriv"), "setpriv, to run as root without its powers")
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
