"""Checks of the fields that a file has against those that the options name."""

from collections.abc import Collection, Iterable

from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.formats.options import PathOptions, ReaderOptions
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import HIDDEN


def check_found_names(names: Iterable[str]) -> None:
    """Of fields that the file itself names."""
    if len(found := set(names)) > MAX_COLUMNS:
        raise UnreadableFile(MANY_COLUMNS)
    if reserved := found.intersection(HIDDEN):
        raise UnreadableFile(f"the field name `{reserved.pop()}` is reserved; give it another in `columns`")


def check_none_replaced(names: Iterable[str], options: ReaderOptions, line: int | None = None) -> None:
    """Refuse a file that has a field of its own where an option such as `constants` gives one."""
    reserved = options.reserved_fields
    if not reserved:
        return
    own = {plain_name(each) for each in set(names)}
    for name, option in reserved.items():
        if plain_name(name) in own:
            cause = (
                f"the file has its own `{name}`, which `{option}` would replace; take it out of `{option}`, "
                "or list the file's fields that you want in `columns`"
            )
            raise UnreadableFile(cause, line)


def check_none_absent(absent: Collection[str], options: PathOptions) -> None:
    """A supplier who renames a field must not blank it for every product."""
    if lacking := [name for name in options.sources if name in absent and name not in options.optional]:
        cause = (
            f"no record has `{options.sources[lacking[0]]}`; correct `columns`, or list `{lacking[0]}` in `optional`"
        )
        problem = UnreadableFile(cause)
        problem.share = 1 - len(absent) / len(options.sources)
        raise problem
