"""A sealed definition: a zip of the YAML and of what it names, with proof of who made it, encrypted with age."""

import ast
import io
import re
import stat
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import DefinitionError, NoevaError, describe
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.security.sealed_files import Packed, attachment, attachment_name, mount
from noeva_dagster.security.vault import decrypted, encrypted
from noeva_dagster.state.staging import staged

SUFFIX = ".age"
_DEFINITION = "definition 1"  # with the number of this format
_MODE_SHIFT = 16  # a zip keeps a file's Unix mode in the upper half of its attributes


def seal(pipeline: Pipeline) -> tuple[Path, list[str]]:
    """Writes the sealed file. Returns its path, and the names of what went into it besides the definition."""
    assert pipeline.document
    source = pipeline.document.path
    modules = _modules(_named_modules(pipeline.document.data), pipeline.folder)
    files = {_DEFINITION: Packed(source.read_bytes())} | modules
    attachments = list(dict.fromkeys(written for step in pipeline.all_steps() for written in step.attachments()))
    for written in attachments:
        for name, file in attachment(written, pipeline.folder).items():
            files[attachment_name(written) + name] = file
    target = source.with_name(source.name + SUFFIX)
    with staged(target) as path:
        path.write_bytes(encrypted(_zipped(files)))
    return target, [*modules, *attachments]


def unsealed(path: Path) -> Document:
    """Opens a sealed file in memory, makes its modules importable, and returns its definition."""
    try:
        files = _unzipped(decrypted(path))
        text = files[_DEFINITION].content.decode("utf-8-sig")
    except (NoevaError, OSError) as error:
        raise DefinitionError(describe(error)) from None
    except (zipfile.BadZipFile, KeyError):
        raise DefinitionError(f"{path} is not a sealed definition, or is one of a newer release of Noeva") from None
    mount(path.absolute().parent.resolve() / path.name, files)
    return Document.parse(text, path)


def _zipped(files: dict[str, Packed]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, file in files.items():
            entry = zipfile.ZipInfo(name)
            mode = 0o755 if file.executable else 0o644
            entry.external_attr = mode << _MODE_SHIFT
            archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _unzipped(content: bytes) -> dict[str, Packed]:
    files = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            mode = entry.external_attr >> _MODE_SHIFT
            files[entry.filename] = Packed(archive.read(entry), executable=bool(mode & stat.S_IXUSR))
    return files


def _named_modules(written: Any) -> Iterator[str]:
    """Yields the module of each text in a definition's data that reads as `module:name`."""
    if isinstance(written, str):
        reference = re.fullmatch(r"([\w.]+):[\w.]+", written)
        if reference:
            yield reference[1]
    elif isinstance(written, dict):
        yield from _named_modules(list(written.values()))
    elif isinstance(written, list):
        for item in written:
            yield from _named_modules(item)


def _modules(names: Iterator[str], folder: Path) -> dict[str, Packed]:
    """Packs those of these modules that are in the folder, and what they import from it. A package is taken whole."""
    found: dict[str, Packed] = {}
    waiting = list(names)
    while waiting:
        top_name = waiting.pop().partition(".")[0]
        if not top_name:  # a text such as `.a:b`, which names no module
            continue
        top = folder / top_name
        for path in [top.with_suffix(".py"), *sorted(top.rglob("*.py"))]:
            name = path.relative_to(folder).as_posix()
            if path.is_file() and name not in found:
                found[name] = Packed(path.read_bytes())
                waiting += _imports(path)
    return found


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise DefinitionError(describe(error)) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
