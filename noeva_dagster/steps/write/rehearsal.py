"""What a delivery would do to the files at its destination."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from noeva_dagster.engine.context import StepContext
from noeva_dagster.locations.location import DeliveryResult, Location, OutputFile, Site, UnknownFile, Withdrawn
from noeva_dagster.locations.registry import scheme_of
from noeva_dagster.locations.source import sha256_of
from noeva_dagster.model.errors import NoevaError, StepError
from noeva_dagster.model.records import BLOB
from noeva_dagster.state.summary import Change
from noeva_dagster.steps.write.line_diff import changed_lines
from noeva_dagster.steps.write.plan import WritePlan

_LARGEST_COMPARED = 200_000_000  # bytes
Chunks = Callable[[], Iterable[bytes]]


class _Existing(NamedTuple):
    sha256: str
    chunks: Chunks | None  # None if its bytes are no longer kept


def rehearse(
    kind: Location,
    plan: WritePlan,
    context: StepContext,
    site: Site,
    files: Sequence[OutputFile],
    withdrawn: Withdrawn,
) -> DeliveryResult:
    """In place of `kind.deliver`."""
    counts = {change.new.name: change.new.records for change in plan.changes.values()}
    known_as = {file.name: site.step if kind.has_one_file else file.name for file in files}
    result = DeliveryResult([])
    is_as_noted = not context.run.rerun.passes  # what those would have delivered is in the manifest alone
    with ExitStack() as stack:
        existing = _existing(kind, site, {*known_as.values(), *withdrawn}, plan, context, stack)
        for file in files:
            old = existing.get(known_as[file.name])
            change: Change = "new" if not old else "unchanged" if old.sha256 == file.sha256 else "changed"
            is_foreign = old is not None and change == "changed" and old.sha256 not in file.replaces
            if is_foreign and file.is_guarded and kind.is_folder and is_as_noted:
                raise UnknownFile(file.name)
            if is_foreign and site.options.if_exists == "fail":
                raise StepError(f"{site}/{file.name} exists with other content, and `if_exists` is `fail`")
            diff = partial(_diff, old.chunks if old else tuple, file.chunks)
            context.would_deliver(file.name, change, counts.get(known_as[file.name]), diff)
            result.written.append(change != "unchanged")
        for name, forms in withdrawn.items():
            old = existing.get(name)
            if old and old.sha256 in forms and kind.is_folder:
                context.would_deliver(name, "removed", None, partial(_diff, old.chunks, tuple))
            if not old or old.sha256 in forms or not is_as_noted:
                result.removed.append(name)
    return result


def _existing(
    kind: Location, site: Site, names: Collection[str], plan: WritePlan, context: StepContext, stack: ExitStack
) -> dict[str, _Existing]:
    """What is really there, where that can be seen. Otherwise, what was last delivered."""
    if kind.is_folder and kind.source:
        if not scheme_of(site.location) and not site.local(site.location).exists():
            return {}
        try:
            source = stack.enter_context(kind.source(site))
            listed = source.listing(recursive=any("/" in name for name in names))
            readers = {file.name: partial(source.chunks, file) for file in listed if file.name in names}
            return {name: _Existing(sha256_of(chunks()), chunks) for name, chunks in readers.items()}
        except NoevaError as error:
            context.warn(f"compared with the last delivery, since the destination cannot be read: {error}")
    last = (plan.by_name[name][-1] for name in names if name in plan.by_name)
    return {old.name: _Existing(old.sha256, _kept(old.sha256, old.run_id, old.step, context)) for old in last}


def _kept(sha256: str, run_id: str, step: str, context: StepContext) -> Chunks | None:
    home = context.run.home
    folder = home.run_folder(context.run.pipeline, run_id)
    if not folder.has_records(stream := folder.name_of(step)) or BLOB not in (files := folder.records(stream)).columns:
        return None
    return next((partial(home.blobs.chunks, file) for file in files.filter(sha256=sha256).to_dicts()), None)


def _diff(old: Chunks | None, new: Chunks) -> Iterator[str]:
    if old is None:
        yield "(what was delivered before is no longer kept)"
    elif (before := _lines(old)) is None or (after := _lines(new)) is None:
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
