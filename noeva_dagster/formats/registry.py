"""Every format, by name. A step has the options of all of them, and refuses those that its own lacks."""

import json
from typing import BinaryIO, Literal, Self

from noeva_dagster.formats import parquet, text_writer
from noeva_dagster.formats.banks import camt, mt940, ofx
from noeva_dagster.formats.csv import csv_reader, csv_writer
from noeva_dagster.formats.documents import json_reader, xml_reader, xml_records
from noeva_dagster.formats.feeds import google, meta
from noeva_dagster.formats.limits import SizeLimit, TooLarge
from noeva_dagster.formats.rows import FormatReader, Rows
from noeva_dagster.formats.sheets import html_reader, ods_reader, xls_reader, xlsx_reader, xlsx_writer
from noeva_dagster.formats.sheets.sheets import SheetOptions
from noeva_dagster.formats.writer import FormatWriter
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Options
from noeva_dagster.model.records import HIDDEN

READERS = {
    "csv": csv_reader.CSV,
    "xlsx": xlsx_reader.XLSX,
    "xls": xls_reader.XLS,
    "ods": ods_reader.ODS,
    "html": html_reader.HTML,
    "parquet": parquet.PARQUET,
    "json": json_reader.JSON,
    "jsonl": json_reader.JSON_LINES,
    "xml": xml_reader.XML,
    "camt": camt.CAMT,
    "mt940": mt940.MT940,
    "ofx": ofx.OFX,
}
WRITERS = {
    "csv": csv_writer.CSV,
    "xlsx": xlsx_writer.XLSX,
    "parquet": parquet.PARQUET_OUTPUT,
    "json": text_writer.JSON,
    "jsonl": text_writer.JSON_LINES,
    "xml": text_writer.XML,
    "google_rss": google.RSS,
    "google_tsv": google.TSV,
    "meta_csv": meta.CSV,
}


class ParseOptions(csv_reader.CsvOptions, SheetOptions, xml_records.XmlOptions):
    format: Literal[*READERS]  # type: ignore[valid-type]
    """What the files are."""

    @property
    def reader(self) -> FormatReader:
        return READERS[self.format]

    def check(self) -> None:
        _refuse_options_of_others(self, ParseOptions, self.reader.options, self.format)
        self.reader.check(self)
        taken = set(HIDDEN)
        for option, fields in {"columns": self.sources, **self.added_fields}.items():
            for field in fields:
                if field in taken:
                    raise OptionError(f"the field name `{field}` is already in use", option, field)
                taken.add(field)

    def with_dialect(self, dialect: str | None) -> Self:
        """Returns these options, with those that the user left unset taken from the file's source.

        A source may know how its file is written, as Amazon knows a report's encoding. `dialect` is that, as JSON.
        """
        from_source = json.loads(dialect or "{}")
        if not from_source:
            return self
        unset = self.reader.options.model_fields.keys() - self.model_fields_set
        return self.model_copy(update={name: value for name, value in from_source.items() if name in unset})

    def read_rows(self, stream: BinaryIO, rows: Rows | None = None) -> Rows:
        rows = rows or Rows()
        rows.limit = SizeLimit.of(stream)
        try:
            return self.reader.read(stream, self, rows)
        except TooLarge as problem:
            return Rows(problem=problem)


class SerializeOptions(google.RssOptions, text_writer.XmlOutputOptions, csv_writer.CsvOutputOptions):
    format: Literal[*WRITERS]  # type: ignore[valid-type]
    """What to make."""

    @property
    def writer(self) -> FormatWriter:
        return WRITERS[self.format]

    def check(self) -> None:
        _refuse_options_of_others(self, SerializeOptions, self.writer.options, self.format)


def _refuse_options_of_others(
    options: Options, of_all_formats: type[Options], of_format: type[Options], name: str
) -> None:
    of_others = of_all_formats.model_fields.keys() - {"format", *of_format.model_fields}
    if misplaced := options.model_fields_set & of_others:
        raise OptionError(f"does not apply to the format `{name}`", min(misplaced))
