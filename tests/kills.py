"""Runs the current folder's pipeline in a process that is killed at a chosen call."""

import os
import signal
import subprocess
import sys

from tests.support import ROOT

KILLED = """
import os, pkgutil, signal, sys
from pathlib import Path
from tests.support import Project

owner, name, left = pkgutil.resolve_name(sys.argv[1]), sys.argv[2], [int(sys.argv[3])]
real = getattr(owner, name)

def dying(*arguments):
    for moment in range(2):  # before the call, and after it
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)
        result = result if moment else real(*arguments)
    return result

setattr(owner, name, dying)
Project(Path.cwd()).run()
"""
KILLED_AT_A_RENAME = """
import os, signal, sys
from pathlib import Path
from tests.support import Project

def dying(event, arguments):
    if event == "os.rename" and Path(arguments[1]).parent.match(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(dying)
Project(Path.cwd()).run()
"""
KILLED_MAKING_TABLES = """
import os, signal, sys
import sqlalchemy as sa
import noeva_dagster

@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def dying(connection, cursor, statement, *_):
    if f"CREATE TABLE {sys.argv[1]} " in statement:
        os.kill(os.getpid(), signal.SIGKILL)

noeva_dagster.run("pipeline.yaml")
"""


def killed(owner, function, moment):
    """Moment 1 is before the first call, 2 after it, and so on. A call that raises has only the first."""
    _dies(KILLED, f"noeva_dagster.{owner}", function, str(moment))


def killed_before_a_rename_in(folder):
    _dies(KILLED_AT_A_RENAME, folder)


def killed_before_making(table):
    _dies(KILLED_MAKING_TABLES, table)


def _dies(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == -signal.SIGKILL
