"""Keeps a later file's totals and balances from becoming movements, though the sample has no such row."""

import polars as pl

from noeva_dagster.inspection.fields import Proposal, Proposals
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.words import languages_of, month_names

# Patterns for the start of a label, by language.
_LABELS = {
    "en": (
        "(?:(?:opening|closing|beginning|starting|ending|start|end|final|initial|previous|old|available|ledger|current"
        "|daily|statement|account|end of day) )*bal(?:ance)?",
        "(?:balance|(?:balance )?(?:brought|carried)) (?:forward|fwd)|(?:bal(?:ance)? )?[bc]/f(?:wd)?",
        "(?:sub|grand|statement|monthly|daily)[ -]?totals?",
        "totals|total ?:|total (?:for|amount|debits?|credits?|deposits|withdrawals|movements|transactions)",
    ),
    "de": (
        "(?:alter |neuer )?(?:anfangs|end|schluss|eröffnungs|tages)?(?:saldo|kontostand)",
        "(?:anfangs|end)bestand|übertrag saldo|saldovortrag",
        "(?:gesamt|zwischen)?summe|gesamt(?:betrag)?",
    ),
    "fr": (
        "(?:ancien |nouveau )?solde(?: initial| final| créditeur| débiteur)?",
        "totaux|total (?:général|des op\\w+)",
    ),
    "it": ("saldo(?: contabile| disponibile)?(?: iniziale| finale| precedente)?", "(?:sub)?total[ei](?: movimenti)?"),
    "es": ("saldo(?: inicial| final| anterior| actual)?", "totales|total movimientos"),
    "pt": ("saldo(?: inicial| final| anterior| atual| do dia)?", "totais"),
    "nl": ("(?:begin|eind|oud |nieuw |vorig )?saldo", "(?:sub)?totaal"),
    "sv": ("(?:start|slut|ingående |utgående )?saldo", "summa|totalt"),
    "da": ("(?:start|slut)?saldo", "i ?alt"),
    "nb": ("(?:inngående |utgående )?saldo", "totalt|sum"),
    "fi": ("(?:alku|loppu)?saldo", "yhteensä"),
    "pl": ("saldo(?: początkowe| końcowe)?", "razem"),
    "cs": ("(?:počáteční |konečný )?zůstatek", "celkem"),
    "hu": ("(?:nyitó|záró)? ?egyenleg", "összesen"),
    "ro": ("sold (?:ini[tț]ial|final)",),
}
# What may follow a label, besides a month. Other words make it a movement, as in "Balance transfer".
_AFTER_A_LABEL = r"as|at|of|on|for|the|period|month|am|vom|per|zum|au|al|eur|usd|gbp|chf|\d\d?(?:st|nd|rd|th)?|20\d\d"
_ALSO_FIRMS = ("total", "new balance")
# Any column may have a label, but there it may also be a note on a movement. So such a row is refused, not skipped,
# and for that a shorter pattern will do.
_LAST_WORDS = {
    "en": "bal|balance|totals?|subtotal",
    "de": r"\w*(?:saldo|summe)|kontostand|gesamt|saldovortrag",
    "fr": "solde|totaux",
    "it": "saldo|total[ei]",
    "es": "saldo|totales",
    "pt": "saldo|totais",
    "nl": r"\w*(?:saldo|totaal)",
    "sv": r"\w*saldo|summa|totalt",
    "da": r"\w*saldo|i ?alt",
    "nb": "saldo|totalt|sum",
    "fi": r"\w*saldo|yhteensä",
    "pl": "saldo|razem",
    "cs": "zůstatek|celkem",
    "hu": r"\w*egyenleg|összesen",
    "ro": "sold",
}
_LINKS = r"for|as|at|on|am|vom|per|au|al|[bc]/f\w*|brought|carried|forward|debits?|credits?|ini\w+|final\w*|anterior"


def guard_against_totals(records: pl.DataFrame, fields: Proposals, parsing: Parsing) -> None:
    """A label that one of the sample's movements has is left alone."""
    languages = list(dict.fromkeys(["en", *languages_of(parsing.headings.values())]))
    label_columns = _label_columns(fields)
    for name, field in fields.items():
        if field.options["type"] != "text" or records[name].dtype != pl.String:
            continue
        texts = records[name].drop_nulls().unique().str.strip_chars()
        if name not in label_columns:
            _refuse_in_other_column(texts, field, languages)
            continue
        refused = [label for label in _ALSO_FIRMS if label not in texts.str.to_lowercase()]
        labels = _unused_labels(texts, languages)
        if labels and parsing.table:
            rule = {"column": name, "matches": _pattern(labels, languages)}
            parsing.skip(rule, "totals and balances, if a later file has any")
        elif labels:  # other formats have no `skip`
            refused.append(_pattern(labels, languages).removeprefix("(?i)"))
        if refused:
            field.add({"not_pattern": f"(?i){'|'.join(refused)}"}, "such a row may be a total or a balance")


def _label_columns(fields: Proposals) -> list[str]:
    described = [name for name, field in fields.items() if field.role == "description"]
    texts = [name for name, field in fields.items() if field.options["type"] == "text"]
    return described or [name for name in texts if fields[name].role in (None, "text")]


def _unused_labels(texts: pl.Series, languages: list[str]) -> list[str]:
    labels = dict.fromkeys(label for language in languages for label in _LABELS[language])
    return [label for label in labels if not texts.str.contains(_pattern([label], languages)).any()]


def _pattern(labels: list[str], languages: list[str]) -> str:
    starts = "|".join(labels)
    followers = "|".join([_AFTER_A_LABEL, *month_names(languages)])
    return rf"(?i)^\W*(?:{starts})(?:\W+(?:{followers}))*\W*$"


def _refuse_in_other_column(texts: pl.Series, field: Proposal, languages: list[str]) -> None:
    if "pattern" in field.options or "one_of" in field.options:
        return
    words = [_LAST_WORDS[language] for language in languages]
    pattern = rf"(?i)\W*(?:\w+ ){{0,3}}(?:{'|'.join(words)})(?:\W+(?:{_LINKS})\b.*|[\W\d]*)"
    if not texts.str.contains(f"^(?:{pattern})$").any():
        field.add({"not_pattern": pattern})
