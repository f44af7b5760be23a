"""What a trace needs of a `merge` as an earlier run had it. Its key and its sources may have changed since."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.model.keys import key_of
from noeva_dagster.model.records import CATCH_STREAM, KEY, PLACE, fields_of
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.merge.sources import alias_of

_ROWS_COMPARED = 1_000


def key_fields_in(folder: RunFolder, step: str, today: Sequence[str]) -> Sequence[str]:
    """Returns the `merge_key` that the step had in this run."""
    noted: list[str] | None = folder.note(step).get("key")
    if noted:
        return noted
    if not folder.has_records(step):
        return today
    # A run of home format 1 or 2 did not note it.
    rows = folder.scan(step).head(_ROWS_COMPARED).collect()
    return key_fields_shown_by(rows, preferred=today) or today


def key_fields_shown_by(rows: pl.DataFrame, preferred: Sequence[str]) -> list[str] | None:
    """Finds the fields whose values make up the keys of these merged rows. Gives None if there are none."""
    if rows.is_empty():
        return None
    names = dict.fromkeys([*preferred, *fields_of(rows), *PLACE])
    texts = {name: key_of([rows[name]]) for name in names if name in rows.columns and not rows[name].dtype.is_nested()}

    def fields_holding(parts: Sequence[pl.Series]) -> list[str] | None:
        fields: list[str] = []
        for part in parts:
            fitting = [name for name, text in texts.items() if name not in fields and text.equals(part)]
            if not fitting:
                return None
            fields.append(fitting[0])
        return fields

    return fields_holding([rows[KEY]]) or fields_holding(_parts_of(rows[KEY]))


def _parts_of(keys: pl.Series) -> list[pl.Series]:
    """Takes apart keys that `key_of` has made from several fields."""
    escaped = keys.str.extract_all(r"(?s)(?:\\.|[^\\|])+")
    parts = [escaped.list.get(number, null_on_oob=True) for number in range(len(escaped[0]))]
    return [part.str.replace_all(r"\\(.)", "${1}") for part in parts]


def sources_in(folder: RunFolder, step: str, key_fields: Sequence[str], today: Sequence[str]) -> dict[str, str]:
    """Returns the name of each stream that the step merged in this run, by the id of its source and in order."""
    noted = folder.note(step).get("sources")
    if not noted:  # as in a run of home format 1
        return {alias_of(stream, key_fields): stream for stream in today}
    steps = list((folder.inputs() or {}).get("keys", ()))
    streams = [*today, *steps, *(name + CATCH_STREAM for name in steps)]
    stream_by_alias = {alias_of(stream, key_fields): stream for stream in streams}
    stream_by_position = dict(enumerate(today))
    sources = {}
    for position, (source, facts) in enumerate(noted.items()):
        sources[source] = stream_by_alias.get(facts["alias"]) or stream_by_position.get(position, source)
    return sources
