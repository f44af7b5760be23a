"""The files of a sealed definition, which exist only in memory. The seal's own path stands for their folder."""

import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Packed(NamedTuple):
    content: bytes
    executable: bool = False


Files = Mapping[str, Packed]
SEALED: dict[Path, Files] = {}
_UNSAVED: ContextVar[Mapping[Path, str]] = ContextVar("unsaved")


def mount(seal: Path, files: Files) -> None:
    """Makes a seal's files known. Its modules can be imported once the seal's path is on `sys.path`."""
    SEALED[seal] = files
    for folder in {parent for name in files for parent in Path(name).parents}:
        sys.path_importer_cache[str(seal / folder)] = SealImporter(seal, folder, files)


class SealImporter(Loader):
    """Finds and loads the modules of one folder within a seal."""

    def __init__(self, seal: Path, folder: Path, files: Files) -> None:
        self._seal = seal
        self._folder = folder
        self._files = files

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        last_name = name.rpartition(".")[2]
        stem = (self._folder / last_name).as_posix()
        if f"{stem}.py" in self._files:
            return ModuleSpec(name, self, origin=f"{stem}.py")
        is_package = any(file.startswith(f"{stem}/") and file.endswith(".py") for file in self._files)
        if not is_package:
            return None
        spec = ModuleSpec(name, self, origin=f"{stem}/__init__.py")
        spec.submodule_search_locations = [str(self._seal / stem)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        name = module.__spec__.origin
        module.__file__ = str(self._seal.parent / name)
        source = self._files[name].content if name in self._files else b""  # a package needs no `__init__.py`
        # Under a name that no file has, so that a traceback shows none of its lines.
        code = compile(source, f"<sealed {name}>", "exec")
        exec(code, vars(module))


def files_at(path: Path) -> dict[str, Packed]:
    """Returns a folder's files by relative name, or one file under the name `.`."""
    candidates = [path] if path.is_file() else path.rglob("*")
    files = {}
    for file in candidates:
        if file.is_file() and "__pycache__" not in file.relative_to(path).parts:
            files[file] = Packed(file.read_bytes(), executable=bool(file.stat().st_mode & stat.S_IXUSR))
    for file, text in _UNSAVED.get({}).items():
        if file.is_relative_to(path):
            files[file] = Packed(text.encode())
    return {file.relative_to(path).as_posix(): files[file] for file in sorted(files)}


@contextmanager
def with_unsaved(texts: Mapping[Path, str]) -> Iterator[None]:
    """In this thread, attachments are read as if these files were on disk."""
    token = _UNSAVED.set(texts)
    try:
        yield
    finally:
        _UNSAVED.reset(token)


def attachment_name(written: str) -> str:
    return f"attached {written.replace('/', '|')}/"


def attachment(written: str, folder: Path) -> Files:
    """Returns the files that a definition names by a path from its folder. A seal gives them as they were sealed."""
    if folder not in SEALED:
        return files_at(folder / Path(written).expanduser())
    prefix = attachment_name(written)
    return {name.removeprefix(prefix): file for name, file in SEALED[folder].items() if name.startswith(prefix)}
