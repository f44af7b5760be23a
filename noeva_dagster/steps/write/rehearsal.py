"""What a delivery would do to the files at its destination."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from noeva_dagster.engine.context import StepContext
from noeva_dagster.locations.location import DeliveryResult, Location, OutputFile, Site, UnknownFile, Withdrawn
from noeva_dagster.locations.registry import scheme_of
from noeva_dagster.locations.source import Source, sha256_of
from noeva_dagster.model.errors import NoevaError, StepError
from noeva_dagster.model.records import BLOB
from noeva_dagster.state.manifest import Output
from noeva_dagster.state.summary import Change
from noeva_dagster.steps.write.line_diff import changed_lines
from noeva_dagster.steps.write.plan import WritePlan

_LARGEST_COMPARED = 200_000_000  # bytes
Chunks = Callable[[], Iterable[bytes]]


class _Existing(NamedTuple):
    sha256: str
    chunks: Chunks | None  # None if its bytes are no longer kept


class Rehearsal:
    """Stands in for a location's `deliver` in a dry run."""

    def __init__(self, kind: Location, plan: WritePlan, context: StepContext) -> None:
        self._kind = kind
        self._plan = plan
        self._context = context
        self._counts = {change.new.name: change.new.records for change in plan.changes.values()}
        # What earlier passes of this dry run would have delivered is in the manifest alone.
        self._is_as_noted = not context.run.rerun.passes

    def deliver(self, site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
        result = DeliveryResult([])
        names = [self._name_in_manifest(file, site) for file in files]
        with ExitStack() as stack:
            existing = self._existing(site, {*names, *withdrawn}, stack)
            for file, name in zip(files, names, strict=True):
                old = existing.get(name)
                change = self._change(file, old, site)
                diff = partial(_diff, old.chunks if old else _nothing, file.chunks)
                self._context.would_deliver(file.name, change, self._counts.get(name), diff)
                result.written.append(change != "unchanged")
            for name, forms in withdrawn.items():
                if self._would_withdraw(name, existing.get(name), forms):
                    result.removed.append(name)
        return result

    def _name_in_manifest(self, file: OutputFile, site: Site) -> str:
        return site.step if self._kind.has_one_file else file.name

    def _change(self, file: OutputFile, old: _Existing | None, site: Site) -> Change:
        """Says what the file would do to the one that is there, or raises what the delivery would."""
        if old is None:
            return "new"
        if old.sha256 == file.sha256:
            return "unchanged"
        if old.sha256 not in file.replaces:
            if file.is_guarded and self._kind.is_folder and self._is_as_noted:
                raise UnknownFile(file.name)
            if site.options.if_exists == "fail":
                raise StepError(f"{site}/{file.name} exists with other content, and `if_exists` is `fail`")
        return "changed"

    def _would_withdraw(self, name: str, old: _Existing | None, forms: Collection[str]) -> bool:
        if old is None:
            return True
        if old.sha256 not in forms:
            return not self._is_as_noted
        if self._kind.is_folder:
            self._context.would_deliver(name, "removed", None, partial(_diff, old.chunks, _nothing))
        return True

    def _existing(self, site: Site, names: Collection[str], stack: ExitStack) -> dict[str, _Existing]:
        """Returns what is really there, where that can be seen, and otherwise what was last delivered."""
        if self._kind.is_folder and self._kind.source:
            if not scheme_of(site.location) and not site.local(site.location).exists():
                return {}
            try:
                return _found_in(stack.enter_context(self._kind.source(site)), names)
            except NoevaError as error:
                self._context.warn(f"compared with the last delivery, since the destination cannot be read: {error}")
        by_name = self._plan.by_name
        last = [by_name[name][-1] for name in names if name in by_name]
        return {old.name: _Existing(old.sha256, self._stored_chunks(old)) for old in last}

    def _stored_chunks(self, old: Output) -> Chunks | None:
        run = self._context.run
        folder = run.home.run_folder(run.pipeline, old.run_id)
        stream = folder.name_of(old.step)
        if not folder.has_records(stream):
            return None
        files = folder.records(stream)
        if BLOB not in files.columns:
            return None
        same = files.filter(sha256=old.sha256)
        if same.is_empty():
            return None
        return partial(run.home.blobs.chunks, same.row(0, named=True))


def _found_in(source: Source, names: Collection[str]) -> dict[str, _Existing]:
    found = {}
    for file in source.listing(recursive=any("/" in name for name in names)):
        if file.name in names:
            chunks = partial(source.chunks, file)
            found[file.name] = _Existing(sha256_of(chunks()), chunks)
    return found


def _nothing() -> Iterable[bytes]:
    return ()


def _diff(old: Chunks | None, new: Chunks) -> Iterator[str]:
    if old is None:
        yield "(what was delivered before is no longer kept)"
        return
    before = _lines(old)
    after = None if before is None else _lines(new)
    if before is None or after is None:
        yield f"(it is not text, or is over {_LARGEST_COMPARED // 10**6} MB)"
    else:
        yield from changed_lines(before, after)


def _lines(chunks: Chunks) -> list[str] | None:
    content = bytearray()
    for chunk in chunks():
        content += chunk
        if b"\0" in chunk or len(content) > _LARGEST_COMPARED:
            return None
    return [line.decode(errors="backslashreplace") for line in content.splitlines()]
