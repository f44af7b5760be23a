"""`noeva layouts`."""

import click

from noeva_dagster.model.errors import NoevaError, nearest


@click.command()
@click.argument("name", required=False)
def layouts(name: str | None) -> None:
    """List the built-in layouts, or print the one called NAME."""
    from noeva_dagster.steps.parse.library import builtin_texts, written

    by_name = {layout.name: layout for layout in builtin_texts()}
    if name is None:
        width = max(map(len, by_name))
        for layout in by_name.values():
            description = " ".join(written(layout)["description"].split())
            click.echo(f"{layout.name:{width}}  {description}")
    elif name in by_name:
        click.echo(by_name[name].text.encode(), nl=False)  # as UTF-8, which a saved copy must be
    else:
        raise NoevaError(f"there is no built-in layout `{name}`; {nearest(name, by_name)}")
