"""PostgreSQL, Redis and Celery's workers on loopback, for a project."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import yaml

from tests.support import NOEVA


def configure(folder, database, broker=None):
    (folder / "resources").mkdir(exist_ok=True)
    (folder / "resources/noeva.yaml").write_text(yaml.safe_dump({"database": database, "broker": broker}))


@contextmanager
def worker(folder, **options):
    """In a process group of its own, which stands for its host."""
    with subprocess.Popen([NOEVA, "worker"], cwd=folder, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            kill(process)


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
