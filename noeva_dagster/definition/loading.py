"""Definitions from files."""

import os
from collections.abc import Iterator
from pathlib import Path

from noeva_dagster.definition.document import Document
from noeva_dagster.definition.pipeline import Pipeline

FILE_NAMES = ("pipeline.yaml", "pipeline.yml")


def load_pipeline(path: str | os.PathLike[str]) -> Pipeline:
    """The checked definition in this file, or in this folder's `pipeline.yaml`."""
    file = Path(path)
    if file.is_dir():
        file = next((file / name for name in FILE_NAMES if (file / name).is_file()), file / FILE_NAMES[0])
    pipeline = Pipeline.from_document(Document.read(file))
    pipeline.bind()
    return pipeline


def definition_files(folder: Path) -> Iterator[Path]:
    """Each `pipeline.yaml` at or below this folder, and each other YAML file with `steps` directly in it."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        for path in sorted(Path(parent, name) for name in names if name.endswith((".yaml", ".yml"))):
            if path.name in FILE_NAMES or (path.parent == folder and b"steps" in path.read_bytes()):
                yield path
