"""The options of `process`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import Field, PlainValidator

from noeva_dagster.contracts.terms import Contract
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import BY_SHAPE, MAP, SCALAR, Count, Options, Positive, Text, Value
from noeva_dagster.model.records import BLOB
from noeva_dagster.model.time_limit import TimeLimited
from noeva_dagster.security.user_code import Code


@dataclass(frozen=True)
class Input:
    """What an `input=` function gives the program."""

    files: Mapping[str, bytes | str | Path] = field(default_factory=dict)
    """By path in the program's folder: the bytes, a text, or a file to copy."""
    args: Sequence[str] = ()
    """Follow `record_args`."""


def _template_or_function(written: Any) -> Any:
    if not callable(written) and not (isinstance(written, str) and written):
        raise OptionError("expected a path, such as ingresso/{{name}}")
    return written


class Stdin(Options):
    """Streams the record's file in, decrypted."""

    key: Text
    """The vault name of an age identity. A file that is cut short or altered is refused, with all that came of it."""


class Stdout(Options):
    """Makes stdout a produced file. There is then no summary."""

    file: Text
    """Its name, which may hold the record's fields."""
    key: Text | None = None
    """The vault name of an age key, to which it is encrypted as it comes."""

    templates = frozenset({"file"})


class ProcessOptions(TimeLimited, ProgramStep):
    executable: Text
    """A path, or a bare name if `PATH` is passed. No param can set it."""
    args: list[Value] = Field(default_factory=list)
    """The same for every record. Name a file beside the definition as `{{pipeline_dir}}/name`."""
    version: Text | None = None
    """The program's version, for the plan."""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    """The step fails unless the executable has this digest."""
    timeout_ms: Positive | None = None
    """For each record. It or `timeout` is required."""
    record_args: list[Value] = Field(default_factory=list)
    """Follow `args`. Each is exactly one argument, and may hold the record's fields."""
    input: Annotated[str | Callable[..., Input], PlainValidator(_template_or_function, json_schema_input_type=str)] = (
        "ingresso/{{name}}"
    )
    """Where the record's file is put. A name with `..`, a leading `/`, a `\\` or an empty segment refuses the record.
    In Python, also a function from the record to an `Input`."""
    output_dir: Text = "uscita"
    """Made beforehand. Its regular files are taken, subfolders included, in name order. Links are not followed."""
    output_name: Text = "{{produced}}"
    """Renames each produced file; `{{produced}}` is its own name."""
    summary: Contract | None = None
    """A contract for stdout. Without it, any JSON document passes."""
    stdin: Annotated[Annotated[bool, SCALAR] | Annotated[Stdin, MAP], BY_SHAPE] = False
    """Streams the record's file in. It is then put in the folder only if `input` is given."""
    stdout: Annotated[Annotated[Literal["ignore"], SCALAR] | Annotated[Stdout, MAP], BY_SHAPE] | None = None
    """By default it must be one JSON document. `ignore` discards it, for a program that prints anything else. For a
    map, see below."""
    min_files: Count | None = None
    """Refuses a record for which the program leaves fewer files. By default 1 if a later step takes the files, or
    else 0."""
    merge: Code | None = None
    """A function from the record and a `Produced` to the next record's fields."""
    concurrency: Positive = 1
    """Records at once. Their order is kept."""
    shards: Positive = 1
    """Parts that are [spread over workers](guides/scale.md#beyond-one-machine), each with its own `concurrency`."""
    base_dir: Text | None = None
    """Where the folders are made. By default the launcher's `base_dir`, else the system's temporary folder."""

    @property
    def printed_file(self) -> Stdout | None:
        return self.stdout if isinstance(self.stdout, Stdout) else None

    def input_template(self, records: pl.DataFrame) -> str | None:
        """Returns where each record's file is put, or None if it is put nowhere."""
        if not isinstance(self.input, str):
            return None
        by_default = BLOB in records.columns and not self.stdin
        return self.input if by_default or "input" in self.model_fields_set else None
