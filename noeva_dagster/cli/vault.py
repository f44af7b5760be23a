"""`noeva vault` and `noeva seal`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from noeva_dagster.model.errors import NoevaError, nearest

if TYPE_CHECKING:
    from noeva_dagster.security.vault import Secrets


def _secrets() -> "Secrets":
    from noeva_dagster.security.vault import Secrets
    from noeva_dagster.state.home import Home

    return Secrets(Home.of(Path.cwd()))


@click.group()
def vault() -> None:
    """Keep secrets and keys, encrypted, in the nearest home."""


@vault.command()
def init() -> None:
    """Make the vault, and an identity to open it unless there is one."""
    from noeva_dagster.security.vault import IDENTITY, SECRETS, identity_path

    with _secrets().changing(SECRETS):
        pass
    where = identity_path() if identity_path().exists() else IDENTITY
    click.echo(f"The vault is ready. Its identity is in {where}: back that up, as nothing else can open it.", err=True)


@vault.command("set")
@click.argument("name")
@click.option("--new-key", is_flag=True, help="Make an age key as the value, and print its public key.")
def set_value(name: str, new_key: bool) -> None:
    """Keep a value, read from stdin or a prompt."""
    from noeva_dagster.security import vault as store
    from noeva_dagster.security.masks import SHORTEST

    if not re.fullmatch(r"[\w./-]+", name):
        raise NoevaError("a name holds letters, digits and `_ - . /`; the value comes from stdin")
    if new_key:
        value = store.new_key()
    elif sys.stdin.isatty():
        value = click.prompt(f"Value of {name}", hide_input=True, err=True)
    else:
        value = re.sub(r"\r?\n\Z", "", sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))
    if not value or re.search("[\0\ufffd]", value):
        raise NoevaError("the value is empty, or is not UTF-8 text")
    with _secrets().changing(store.SECRETS) as values:
        if new_key and name in values:
            raise NoevaError(f"`{name}` exists, and what is encrypted to it would be lost; remove it first")
        values[name] = value
    if new_key:
        click.echo(*store.public_keys(value))
    elif len(value) < SHORTEST:
        click.echo(f"Kept, but a value under {SHORTEST} characters is not masked.", err=True)


@vault.command("list")
def list_names() -> None:
    """List the names, with the public half of each key."""
    from noeva_dagster.security.vault import EXPORTS, SECRETS, public_keys

    for name, value in sorted(_secrets().read(SECRETS).items()):
        click.echo(f"{name}  {' '.join(map(str, public_keys(value)))}".strip())
    for name in sorted(_secrets().read(EXPORTS)):
        click.echo(f"{name}  (exported by a task)")


@vault.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a value, or an exported variable."""
    from noeva_dagster.security.vault import EXPORTS, SECRETS

    kinds = {stored_name: kind for kind in (EXPORTS, SECRETS) for stored_name in _secrets().read(kind)}
    if name not in kinds:
        raise NoevaError(f"the vault has no `{name}`; {nearest(name, kinds)}")
    with _secrets().changing(kinds[name]) as values:
        values.pop(name, None)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
def seal(file: Path) -> None:
    """Write FILE.age: the definition, encrypted, with the modules and bundles that it names."""
    from noeva_dagster.definition import seal as sealing
    from noeva_dagster.definition.loading import checked
    from noeva_dagster.definition.lock import Lock
    from noeva_dagster.model.yaml_file import Document

    if file.suffix == sealing.SUFFIX:
        raise NoevaError(f"{file} is sealed already")
    pipeline = checked(Document.read(file))
    Lock.of(pipeline).check()
    target, included = sealing.seal(pipeline)
    click.echo(f"Sealed {', '.join([file.name, *included])} in {target}", err=True)
    click.echo("The originals are still there. Keep them elsewhere: Noeva cannot give them back.", err=True)
