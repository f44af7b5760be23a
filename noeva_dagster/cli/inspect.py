import click


@click.command()
def inspect() -> None: ...
