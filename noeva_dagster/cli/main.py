"""The entry point: every error ends as one message and exit code 1."""

import os
import signal
import sys
from collections.abc import Sequence
from gc import freeze

import click

from noeva_dagster.cli.cluster import copy_state, worker
from noeva_dagster.cli.dead_letters import dead_letters
from noeva_dagster.cli.feeds import feeds
from noeva_dagster.cli.inspect import inspect
from noeva_dagster.cli.layouts import layouts
from noeva_dagster.cli.plan import plan
from noeva_dagster.cli.project import check, init, schema
from noeva_dagster.cli.run import replay, run
from noeva_dagster.cli.runs import gc, runs, trace
from noeva_dagster.cli.services import files, poke, serve
from noeva_dagster.cli.statements import statements
from noeva_dagster.cli.status import status
from noeva_dagster.cli.vault import seal, vault
from noeva_dagster.model.errors import NoevaError, describe


@click.group(
    commands=[
        init,
        run,
        replay,
        status,
        trace,
        gc,
        check,
        schema,
        plan,
        inspect,
        layouts,
        runs,
        dead_letters,
        files,
        statements,
        feeds,
        serve,
        poke,
        vault,
        seal,
        worker,
        copy_state,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="noeva-dagster")
def noeva() -> None:
    """File pipelines on Dagster that account for every record."""


def _choose_profile(context: click.Context, _: click.Parameter, name: str | None) -> None:
    """Sets the profile in the environment, so that every process which the command starts has it too."""
    if name:
        before = os.environ.get("NOEVA_PROFILE", "")
        os.environ["NOEVA_PROFILE"] = name
        context.call_on_close(lambda: os.environ.update(NOEVA_PROFILE=before))


def _add_profile_option(*commands: click.Command) -> None:
    meaning = "Use this profile's params and state. Default: NOEVA_PROFILE."
    with_profile = click.option("--profile", metavar="NAME", expose_value=False, callback=_choose_profile, help=meaning)
    for command in commands:
        if isinstance(command, click.Group):
            _add_profile_option(*command.commands.values())
        else:
            with_profile(command)


_add_profile_option(run, replay, trace, gc, check, runs, dead_letters, files, statements, feeds, serve, poke)


def invoke(arguments: Sequence[str]) -> int:
    try:
        # Not standalone: click would exit 2 on a usage error, and 2 means a partial run.
        return noeva.main(arguments, prog_name="noeva", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
    except click.Abort:
        click.echo("cancelled", err=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NoevaError, OSError) as error:
        click.echo(describe(error), err=True)
    return 1


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # the one that Dagster listens for
    code = invoke(sys.argv[1:])
    freeze()  # Python's last collections would only delay the exit
    sys.exit(code)
