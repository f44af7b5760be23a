"""The entry point: every error ends as one message and exit code 1."""

import os
import signal
import sys

import click

from noeva_dagster.cli.dead_letters import dead_letters
from noeva_dagster.cli.inspect import inspect
from noeva_dagster.cli.project import check, init, serve
from noeva_dagster.cli.run import run
from noeva_dagster.cli.runs import runs
from noeva_dagster.errors import NoevaError, describe


@click.group(
    commands=[init, run, check, inspect, runs, dead_letters, serve],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="noeva-dagster")
def noeva() -> None:
    """File pipelines on Dagster that account for every record."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Not standalone: click would exit 2 on a usage error, and 2 means a partial run.
        code = noeva.main(prog_name="noeva", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = 1
    except click.Abort:
        click.echo("cancelled", err=True)
        code = 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    except (NoevaError, OSError) as error:
        click.echo(describe(error), err=True)
        code = 1
    sys.exit(code or 0)
