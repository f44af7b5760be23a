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
    file = _definition_file(Path(path))
    if file.suffix == SUFFIX:
        return checked(unsealed(file))
    require_no_seal(file.absolute().parent, f"{file} is not sealed")
    return checked(Document.read(file))


def _definition_file(path: Path) -> Path:
    if path.is_dir():
        sealed_names = [name + SUFFIX for name in _USUAL_NAMES]
        for name in (*sealed_names, *_USUAL_NAMES):
            if (path / name).is_file():
                return path / name
        return path / _USUAL_NAMES[0]  # reading it will say that it is missing
    sealed = Path(f"{path}{SUFFIX}")
    if not path.exists() and sealed.is_file():
        return sealed
    return path


def checked(document: Document) -> Pipeline:
    pipeline = Pipeline.from_document(document)
    pipeline.bind()
    return pipeline


def require_no_seal(folder: Path, problem: str) -> None:
    if Home.of(folder).settings.require_seals:
        raise DefinitionError(f"{problem}, and resources/noeva.yaml says `require_seals`; see `noeva seal`")


def load_each(folder: Path) -> tuple[list[Pipeline], dict[Path, DefinitionError]]:
    """Returns the definitions in a folder that load, and why each of the others does not."""
    loaded: dict[str, Pipeline] = {}
    broken = {}
    for file in definition_files(folder):
        try:
            pipeline = load_pipeline(file)
            key = dagster_name(pipeline.name)
            if key in loaded:
                raise DefinitionError(f"{file}: name: {loaded[key].file} is also named `{pipeline.name}`")
            loaded[key] = pipeline
        except DefinitionError as error:
            broken[file] = error
    return list(loaded.values()), broken


def definitions_folder(workspace: Path) -> Path:
    return workspace / "assets" if (workspace / "assets").is_dir() else workspace


def definition_files(folder: Path) -> Iterator[Path]:
    """Yields each `pipeline.yaml` at or below this folder, and each other YAML file with `steps` directly in it.

    A sealed file takes the place of the one that it was made from.
    """
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        for name in sorted(names):
            path = Path(parent, name)
            has_sealed_copy = name + SUFFIX in names
            if not has_sealed_copy and _is_definition(path, folder):
                yield path


def _is_definition(path: Path, top_folder: Path) -> bool:
    unsealed_name = path.name.removesuffix(SUFFIX)
    if unsealed_name in _USUAL_NAMES:
        return True
    if path.parent != top_folder or not unsealed_name.endswith((".yaml", ".yml")):
        return False
    return path.name.endswith(SUFFIX) or b"steps" in path.read_bytes()
