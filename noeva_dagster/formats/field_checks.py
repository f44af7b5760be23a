"""Checks of the fields that a file has against those that the options name."""

from collections.abc import Collection, Iterable

from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.formats.options import PathOptions, ReaderOptions
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import HIDDEN


def check_found_names(names: Iterable[str]) -> None:
    """Refuses a file whose own names cannot be those of a record's fields."""
    found = set(names)
    if len(found) > MAX_COLUMNS:
        raise UnreadableFile(MANY_COLUMNS)
    if reserved := found.intersection(HIDDEN):
        raise UnreadableFile(f"the field name `{reserved.pop()}` is reserved; give it another in `columns`")


def check_none_replaced(names: Iterable[str], options: ReaderOptions, line: int | None = None) -> None:
    """Refuses a file that has a field of its own where an option such as `constants` gives one."""
    reserved = options.reserved_fields
    if not reserved:
        return
    in_file = set(map(plain_name, set(names)))
    for name, option in reserved.items():
        if plain_name(name) in in_file:
            cause = (
                f"the file has its own `{name}`, which `{option}` would replace; take it out of `{option}`, "
                "or list the file's fields that you want in `columns`"
            )
            raise UnreadableFile(cause, line)


def check_none_absent(absent: Collection[str], options: PathOptions) -> None:
    """Refuses a file in which no record has a field. A supplier who renames one must not blank it for every product."""
    lacking = [name for name in options.sources if name in absent and name not in options.optional]
    if not lacking:
        return
    name = lacking[0]
    cause = f"no record has `{options.sources[name]}`; correct `columns`, or list `{name}` in `optional`"
    problem = UnreadableFile(cause)
    problem.share = 1 - len(absent) / len(options.sources)
    raise problem
