"""`noeva init`, `check` and `schema`."""

import json
import shlex
import shutil
from pathlib import Path

import click

from noeva_dagster.model.errors import DefinitionError, NoevaError

_SAMPLE = "movimenti_per_conto"
_SCHEMA = "noeva.schema.json"
_PROJECT_FILES = [
    "workspace.yaml",
    "dagster.yaml",
    "resources/__init__.py",
    "resources/dagster.yaml",
    "resources/noeva.yaml",
    "assets/__init__.py",
]
_EXAMPLES = [_SAMPLE, "month_end", "product_feed", "report_mensili", "backup_db", "mutation_service", "nightly"]
_CALLED_BY_EXAMPLE = {"nightly": ["backup_db"]}
_MADE_BY_RUNS = {"out", ".noeva", "__pycache__"}


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option("--example", type=click.Choice(_EXAMPLES), default=_SAMPLE, show_default=True, help="To start from.")
def init(folder: Path, example: str) -> None:
    """Make a project with an example pipeline."""
    packaged = Path(__file__).with_name("new_project")
    template = packaged if packaged.is_dir() else Path(__file__).parents[2]  # a checkout is its own template
    names = _files_to_copy(template, example)
    for name in names:
        if (folder / name).exists():
            raise NoevaError(f"{folder / name} exists already; nothing was written")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(template / name, folder / name)
    (folder / _SCHEMA).write_text(_schema_text(), encoding="utf-8")
    sample = folder / "assets" / example / "pipeline.yaml"
    sample.write_bytes(f"# yaml-language-server: $schema=../../{_SCHEMA}\n".encode() + sample.read_bytes())
    settings = folder / ".vscode/settings.json"
    if not settings.exists():
        settings.parent.mkdir(exist_ok=True)
        settings.write_text(json.dumps({"yaml.schemas": {f"./{_SCHEMA}": "assets/**/pipeline.yaml"}}) + "\n", "utf-8")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(".noeva/\n.tmp_dagster_home*/\n__pycache__/\nassets/*/out/\n", "utf-8")
    click.echo(f"Made a project in {folder.absolute()}. Next:\n", err=True)
    click.echo(f"  cd {shlex.quote(str(folder))}\n  noeva run assets/{example}/pipeline.yaml\n  noeva serve", err=True)


def _files_to_copy(template: Path, example: str) -> list[Path]:
    names = [Path(name) for name in _PROJECT_FILES]
    for pipeline in (example, *_CALLED_BY_EXAMPLE.get(example, [])):
        for path in (template / "assets" / pipeline).rglob("*"):
            name = path.relative_to(template)
            if path.is_file() and _MADE_BY_RUNS.isdisjoint(name.parts):
                names.append(name)
    return names


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
def check(paths: tuple[Path, ...]) -> int:
    """Validate definitions and their locks: files, or all those in a folder."""
    from noeva_dagster.definition.loading import load_each, load_pipeline
    from noeva_dagster.definition.lock import Lock

    errors: list[DefinitionError] = []
    for path in paths:
        try:
            if path.is_dir():
                pipelines, broken = load_each(path)
            else:
                pipelines, broken = [load_pipeline(path)], {}
        except DefinitionError as error:
            errors.append(error)
            continue
        if not (pipelines or broken):
            raise NoevaError(f"{path} holds no definition")
        errors += broken.values()
        for pipeline in pipelines:
            try:
                lock = Lock.of(pipeline)
                lock.check()
            except DefinitionError as error:
                errors.append(error)
                continue
            unlocked = lock.plans and pipeline.version not in lock.plans
            note = f"; version {pipeline.version} is not locked yet" if unlocked else ""
            assert pipeline.document
            click.echo(f"{pipeline.document.path}: ok ({pipeline.name}, {len(pipeline.steps)} steps{note})")
    for mistake in errors:
        click.echo(mistake, err=True)
    return 1 if errors else 0


@click.command()
def schema() -> None:
    """Print the JSON Schema of a definition, with the actions of installed packages."""
    click.echo(_schema_text(), nl=False)


def _schema_text() -> str:
    from noeva_dagster.definition.schema import json_schema

    return json.dumps(json_schema(), indent=1) + "\n"
