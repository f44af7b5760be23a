"""`noeva serve`, `poke` and `files`."""

import os
import re
import socket
from contextlib import ExitStack
from pathlib import Path

import click

from noeva_dagster.model.errors import NoevaError, OptionError, nearest

CONSOLE_PORT = 3001


def nearest_workspace() -> Path:
    from noeva_dagster.state.home import find_workspace

    if (workspace := find_workspace(Path.cwd())) is None:
        raise NoevaError(f"no workspace.yaml at or above {Path.cwd()}; `noeva init DIR` makes a project")
    return workspace


def _listening_on(port: int, option: str) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise NoevaError(f"cannot listen on port {port}: {reason}; give another with {option}") from None


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="Of Dagster's UI.")
@click.option("--console-port", type=click.IntRange(1, 65535), help="Default: the one after --port.")
@click.option("--console-url", help="Where a proxy publishes the console or its feed links.")
def serve(port: int, console_port: int | None, console_url: str | None) -> int:
    """Start the console, Dagster's UI and daemon, and the event listeners for the nearest workspace, on loopback."""
    from filelock import Timeout

    from noeva_dagster.console.app import console_app, serving
    from noeva_dagster.console.workspace import Workspace
    from noeva_dagster.definition.loading import definitions_folder
    from noeva_dagster.orchestration.serving import serve_dagster
    from noeva_dagster.orchestration.upkeep import background_upkeep
    from noeva_dagster.service.listening import listening
    from noeva_dagster.state.console import TOKEN_VARIABLE, console_token, keep_address

    if console_url and not re.fullmatch(r"https?://[\w.-]+(:[0-9]+)?/?", console_url):
        raise click.BadParameter("expected one such as https://feeds.example", param_hint="--console-url")
    workspace = nearest_workspace()
    console_port = console_port or port % 65535 + 1
    local = f"http://127.0.0.1:{console_port}"
    console_workspace = Workspace(workspace, (console_url or local).rstrip("/").lower(), f"http://127.0.0.1:{port}")
    home = console_workspace.home
    try:
        with ExitStack() as stack:
            stack.enter_context(home.lock(".serve").acquire(timeout=2))
            listener = stack.enter_context(_listening_on(console_port, "--console-port"))
            token = console_token(home)
            stack.enter_context(serving(console_app(console_workspace, token), listener))
            stack.enter_context(listening(definitions_folder(workspace)))
            stack.enter_context(background_upkeep(workspace))
            _listening_on(port, "--port").close()  # only to learn at once whether Dagster's port is free
            keep_address(home, console_workspace.address)
            sign_in = f"{local}/sign-in"
            if TOKEN_VARIABLE not in os.environ:
                sign_in += f"#{token}"
            click.echo(f"The console is at {sign_in}", err=True)
            click.echo(f"Dagster's UI will be at {console_workspace.dagster}", err=True)
            click.echo(f"This is process {os.getpid()}. Ctrl-C stops it", err=True)
            serve_dagster(workspace, port)
    except Timeout:
        raise NoevaError(f"another `noeva serve` is using {home.path}") from None
    except KeyboardInterrupt:
        return 0
    raise NoevaError("Dagster stopped by itself; its output above says why")


@click.command()
@click.argument("name")
@click.option("--delay", default="0s", help="Such as 500ms.")
def poke(name: str, delay: str) -> None:
    """Ask a service for a check. NAME is its name in the nearest workspace, or its file."""
    from noeva_dagster.definition.loading import definitions_folder, load_each, load_pipeline
    from noeva_dagster.model.options import seconds
    from noeva_dagster.state.check_requests import CheckRequests
    from noeva_dagster.state.home import find_workspace

    if Path(name).is_file():
        found = {name: load_pipeline(name)}
    else:
        pipelines, _ = load_each(definitions_folder(find_workspace(Path.cwd()) or Path.cwd()))
        found = {pipeline.name: pipeline for pipeline in pipelines}
    services = {key: pipeline for key, pipeline in found.items() if pipeline.trigger}
    if name not in services:
        raise NoevaError(f"`{name}` is no pipeline with a `trigger`; {nearest(name, services)}")
    try:
        CheckRequests(services[name].home, services[name].name).add(seconds(delay))
    except OptionError as error:
        raise click.BadParameter(str(error), param_hint="--delay") from None


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="As a JSON list.")
def files(file: Path, as_json: bool) -> None:
    """List each source file, with why it was taken or is waiting."""
    import json

    from noeva_dagster.cli import terminal
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.service.source_files import source_files

    rows = list(source_files(load_pipeline(file)))
    if as_json:
        click.echo(json.dumps([row._asdict() for row in rows]))
        return
    table = terminal.table(["step", "file", "state", "why"])
    for row in rows:
        table.add_row(*map(terminal.plain, row))
    terminal.console().print(table if rows else "No files.")
