"""Totals a month of movements by category. It knows nothing of Noeva, and needs only the standard library.

Usage: report.py WORKBOOK

The first sheet has the columns data, categoria and importo. The program writes uscita/<year>/<month>/report.txt, adds
the sheet Riepilogo to the workbook, and prints {"mese": "2026-01", "avvisi": […]}.
"""

from __future__ import annotations

import json
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
WORKSHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"
DAY_ZERO = date(1899, 12, 30)


def rows(parts: dict[str, bytes]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row below the header: its number, and its cells by column letter."""
    shared = ElementTree.fromstring(parts.get("xl/sharedStrings.xml", b"<none/>"))
    strings = ["".join(item.itertext()) for item in shared]
    for row in list(ElementTree.fromstring(parts["xl/worksheets/sheet1.xml"]).iter(f"{{{MAIN}}}row"))[1:]:
        cells = {}
        for cell in row:
            text = cell.findtext(f"{{{MAIN}}}v") or "".join(cell.itertext())
            cells[cell.attrib["r"].rstrip("0123456789")] = strings[int(text)] if cell.get("t") == "s" else text
        if any(cells.values()):
            yield row.attrib["r"], cells


def add_sheet(parts: dict[str, bytes], totals: dict[str, Decimal]) -> None:
    body = "".join(
        f'<row><c t="inlineStr"><is><t>{escape(category)}</t></is></c><c><v>{total}</v></c></row>'
        for category, total in totals.items()
    )
    parts["xl/riepilogo.xml"] = f'<worksheet xmlns="{MAIN}"><sheetData>{body}</sheetData></worksheet>'.encode()
    sheet = f'<sheet xmlns:r="{RELATIONS}" name="Riepilogo" sheetId="999" r:id="riepilogo"/>'
    relation = f'<Relationship Id="riepilogo" Type="{RELATIONS}/worksheet" Target="riepilogo.xml"/>'
    content_type = f'<Override PartName="/xl/riepilogo.xml" ContentType="{WORKSHEET}"/>'
    for name, end, entry in (
        ("xl/workbook.xml", "</sheets>", sheet),
        ("xl/_rels/workbook.xml.rels", "</Relationships>", relation),
        ("[Content_Types].xml", "</Types>", content_type),
    ):
        parts[name] = parts[name].replace(end.encode(), (entry + end).encode())


def main(workbook: Path) -> None:
    with zipfile.ZipFile(workbook) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    if b'name="Riepilogo"' in parts["xl/workbook.xml"]:
        sys.exit("the workbook already has a sheet Riepilogo")
    sums: dict[str, Decimal] = defaultdict(Decimal)
    months, warnings = set(), []
    for number, cells in rows(parts):
        if not cells.get("B"):
            warnings.append(f"row {number} has no category")
        try:
            months.add(f"{DAY_ZERO + timedelta(days=float(cells['A'])):%Y-%m}")
            sums[cells.get("B") or "altro"] += round(Decimal(cells["C"]), 2)
        except (KeyError, ValueError, ArithmeticError):
            sys.exit(f"row {number} needs a date in column A and an amount in column C")
    if len(months) != 1:
        sys.exit(f"expected the movements of one month, found {', '.join(sorted(months)) or 'none'}")
    month, totals = months.pop(), dict(sorted(sums.items()))

    report = Path("uscita", *month.split("-"), "report.txt")
    report.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{name:<20}{total:>12}\n" for name, total in [*totals.items(), ("totale", sum(totals.values()))]]
    report.write_text(f"Report {month}\n\n{''.join(lines)}", encoding="utf-8")
    add_sheet(parts, totals)
    with zipfile.ZipFile(workbook, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # undated: same input, same bytes
    print(json.dumps({"mese": month, "avvisi": warnings}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
