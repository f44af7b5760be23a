"""`noeva feeds`."""

from pathlib import Path

import click

from noeva_dagster.cli.services import CONSOLE_PORT
from noeva_dagster.model.errors import NoevaError


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--rotate", is_flag=True, help="Replace the tokens. The old links stop working at once.")
@click.option("--base", help="What the links start with. Default: where the console last listened.")
def feeds(file: Path, rotate: bool, base: str | None) -> None:
    """Print the pipeline's feed links."""
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.state.console import last_address
    from noeva_dagster.state.feeds import Feed

    pipeline = load_pipeline(file).bind()
    home = pipeline.home
    steps = pipeline.feed_steps
    if not steps:
        raise NoevaError(f"`{pipeline.name}` has no step with `to: feed:`")
    keys = pipeline.step_keys(home).by_name
    for step in steps:
        feed = Feed(home, pipeline.name, keys[step])
        if rotate:
            feed.rotate()
        current = feed.current()
        address = base or last_address(home) or f"http://127.0.0.1:{CONSOLE_PORT}"
        link = f"{address.rstrip('/')}/api/feeds/{current['token']}"
        click.echo(f"{step}  {link}  {current['name'] or '(nothing published yet)'}")
