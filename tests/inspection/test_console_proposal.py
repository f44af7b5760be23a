"""The mapping page starts from the formulas that `inspect` finds."""

import polars as pl

from noeva_dagster.console.mapping.layout_form import FormulaForm
from noeva_dagster.console.mapping.proposing import KnownFields, proposed_form
from noeva_dagster.console.mapping.samples import Sample

KNOWN = KnownFields({"date": pl.Date(), "amount": pl.Decimal(38, 2)}, ["date", "amount"], {})


def form_for(content):
    return proposed_form(Sample("bank.csv", content.encode()), KNOWN)


def test_a_formula_keeps_the_fields_that_it_reads():
    form = form_for("Date,Amount,Fee,Balance\n2026-03-14,9.00,0.00,9.00\n2026-03-15,-2.00,0.50,6.50\n")
    assert form.formulas == [FormulaForm(field="amount", text="amount - coalesce(fee, 0)")]
    assert "fee" in [field.name for field in form.fields]


def test_an_open_amount_gets_a_formula_to_fill_in():
    form = form_for("Date,Merchant,Amount\n2026-03-14,Tea,4.00\n2026-03-15,Bus,2.00\n")
    assert form.formulas == [FormulaForm(field="amount")]
