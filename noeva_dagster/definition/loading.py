"""Definitions from files."""

import os
from collections.abc import Iterator
from pathlib import Path

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.seal import SUFFIX, unsealed
from noeva_dagster.model.errors import DefinitionError
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.state.home import Home

_USUAL_NAMES = ("pipeline.yaml", "pipeline.yml")


def load_pipeline(path: str | os.PathLike[str]) -> Pipeline:
    """The checked definition in this file, or in this folder's `pipeline.yaml`. A sealed one will do for either."""
    file = Path(path)
    if file.is_dir():
        choices = [file / f"{name}{suffix}" for suffix in (SUFFIX, "") for name in _USUAL_NAMES]
        file = next(filter(Path.is_file, choices), file / _USUAL_NAMES[0])
    elif not file.exists() and Path(f"{file}{SUFFIX}").is_file():
        file = Path(f"{file}{SUFFIX}")
    if file.suffix == SUFFIX:
        return checked(unsealed(file))
    require_no_seal(file.absolute().parent, f"{file} is not sealed")
    return checked(Document.read(file))


def checked(document: Document) -> Pipeline:
    pipeline = Pipeline.from_document(document)
    pipeline.bind()
    return pipeline


def require_no_seal(folder: Path, problem: str) -> None:
    if Home.of(folder).settings.require_seals:
        raise DefinitionError(f"{problem}, and resources/noeva.yaml says `require_seals`; see `noeva seal`")


def load_each(folder: Path) -> tuple[list[Pipeline], dict[Path, DefinitionError]]:
    """The definitions in a folder, and why the others do not load."""
    loaded: dict[str, Pipeline] = {}
    broken = {}
    for file in definition_files(folder):
        try:
            pipeline = load_pipeline(file)
            if (twin := loaded.setdefault(dagster_name(pipeline.name), pipeline)) is not pipeline:
                raise DefinitionError(f"{file}: name: {twin.file} is also named `{pipeline.name}`")
        except DefinitionError as error:
            broken[file] = error
    return list(loaded.values()), broken


def definitions_folder(workspace: Path) -> Path:
    return workspace / "assets" if (workspace / "assets").is_dir() else workspace


def definition_files(folder: Path) -> Iterator[Path]:
    """Each `pipeline.yaml` at or below this folder, and each other YAML file with `steps` directly in it.

    A sealed file takes the place of the one that it was made from.
    """
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        for name in sorted(names):
            path, plain = Path(parent, name), name.removesuffix(SUFFIX)
            if not plain.endswith((".yaml", ".yml")) or name + SUFFIX in names:
                continue
            if plain in _USUAL_NAMES or (path.parent == folder and (plain != name or b"steps" in path.read_bytes())):
                yield path
