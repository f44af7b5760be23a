"""What a heading, a mark or a label means, by its words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from enum import IntEnum
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from noeva_dagster.inspection import cues, vocabulary
from noeva_dagster.inspection.vocabulary import HEADINGS

MONEY = ("amount", "balance", "debit", "credit", "price")
NUMBERS = (*MONEY, "quantity", "measure")
# A heading with words of several roles has the first of them.
_BY_WEIGHT = (
    "date",
    "id",
    "sign",
    "balance",
    "debit",
    "credit",
    "price",
    "amount",
    "quantity",
    "measure",
    "description",
    "thing",
)
_WITHOUT_STROKES = str.maketrans({"ł": "l", "ø": "o", "æ": "ae"})
_COMPOUND = 5  # letters from which a word also counts at the end of a longer one, as in Rechnungsbetrag


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))


def has_a_word(text: str) -> bool:
    return re.search(r"[^\W\d]{3}", text) is not None


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:200])  # as in bookingDate
    return re.findall(r"[^\W\d_]+", unaccented(spaced).translate(_WITHOUT_STROKES))


def _of_role(role: str) -> set[str]:
    return {word for roles in HEADINGS.values() for word in roles.get(role, "").split()}


class _Meaning(NamedTuple):
    language: str
    role: str


def _meanings_by_word() -> dict[str, list[_Meaning]]:
    meanings: dict[str, list[_Meaning]] = {}
    for language, roles in HEADINGS.items():
        for role, words in roles.items():
            for word in words.split():
                meanings.setdefault(word, []).append(_Meaning(language, role))
    return meanings


_MEANINGS = _meanings_by_word()


@lru_cache(10_000)
def _meanings(heading: str) -> frozenset[_Meaning]:
    """Looks up the heading's words, their pairs, and their endings. A long heading is rather a sentence."""
    words = _words(heading)
    if not 0 < len(words) <= 6:
        return frozenset()
    pairs = map("_".join, pairwise(words))
    endings = (word[start:] for word in words for start in range(3, len(word) - _COMPOUND + 1))
    short_endings = (ending for word in words for ending in ("code", "nr") if word.endswith(ending))
    terms = {*words, *pairs, *endings, *short_endings}
    return frozenset(meaning for term in terms for meaning in _MEANINGS.get(term, ()))


@lru_cache(10_000)
def _terms(text: str) -> frozenset[str]:
    words = _words(text)
    pairs = map("_".join, pairwise(words))
    triples = map("_".join, zip(words, words[1:], words[2:], strict=False))
    return frozenset({*words, *pairs, *triples})


def says(text: str, words: str) -> bool:
    """Says whether the text has one of these words or phrases, which are written as in `cues`."""
    return not _terms(text).isdisjoint(words.split())


def says_only(text: str, words: str) -> bool:
    """Says whether the text has words, and none but these."""
    found = set(_words(text))
    return bool(found) and found <= set(words.split())


def role_of(heading: str) -> str | None:
    return _weightiest_role(heading, {meaning.role for meaning in _meanings(heading)})


def role_of_number(heading: str) -> str | None:
    """Returns the role of a column that holds numbers, whose heading may mention a date or a direction as well."""
    roles = {meaning.role for meaning in _meanings(heading)} - {"date"}
    role = _weightiest_role(heading, roles)
    if says(heading, cues.FOREIGN) and role == "amount":
        return None
    if role == "sign" and not roles.isdisjoint({"amount", "debit"}):
        return "amount"
    return role


def _weightiest_role(heading: str, roles: set[str]) -> str | None:
    if says(heading, cues.FEE) and roles.isdisjoint({"date", "id", "thing", "description"}):
        return "price"
    if "amount" in roles and says(heading, cues.WHOLE):
        roles = roles - {"price"}
    if _words(heading) == ["in"]:
        return "credit"
    if {"debit", "credit"} <= roles:
        return "sign"
    return next((role for role in _BY_WEIGHT if role in roles), None)


def is_calendar_word(word: str) -> bool:
    """Says whether this is the name of a month or a weekday, or its usual short form, in a known language."""
    return unaccented(word) in _calendar_words()


@cache
def _calendar_words() -> frozenset[str]:
    import babel

    names = ["sept", "mrz", "maerz"]
    for locale in map(babel.Locale, HEADINGS):
        for use in ("format", "stand-alone"):
            names += locale.months[use]["wide"].values()
            names += locale.months[use]["abbreviated"].values()
        names += locale.days["format"]["wide"].values()
    words = (unaccented(name).rstrip(".") for name in names)
    return frozenset(word for word in words if len(word) > 2)


def month_names(languages: Iterable[str]) -> list[str]:
    """Lists the months as dates have them, in full and in short."""
    import babel

    names = []
    for locale in map(babel.Locale, languages):
        names += locale.months["format"]["wide"].values()
        names += locale.months["format"]["abbreviated"].values()
    return list(dict.fromkeys(name.lower().rstrip(".") for name in names))


def language_of(headings: Iterable[str]) -> str:
    """Returns the language that knows most of the headings. English wins a tie."""
    return languages_of(headings)[0]


def languages_of(headings: Iterable[str]) -> list[str]:
    """Lists the languages that tie for knowing most of the headings. With no known heading, that is English."""
    counts: Counter[str] = Counter()
    for heading in headings:
        counts.update({meaning.language for meaning in _meanings(heading)})
    if not counts:
        return ["en"]
    most = max(counts.values())
    return [language for language in HEADINGS if counts[language] == most]


def is_in_a_known_language(headings: Collection[str]) -> bool:
    """Says whether one language has the words for the date and the description, or a word for money is its own."""
    meanings = {meaning for heading in headings for meaning in _meanings(heading)}
    if any({_Meaning(language, "date"), _Meaning(language, "description")} <= meanings for language in HEADINGS):
        return True
    telling = [heading for heading in headings if not says(heading, vocabulary.IN_MANY_LANGUAGES)]
    return any(meaning.role in ("amount", "debit", "credit") for heading in telling for meaning in _meanings(heading))


def has_foreign_letters(text: str) -> bool:
    """Says whether the text has a letter that none of the known languages has."""
    return any(letter.isalpha() and letter not in vocabulary.LETTERS for letter in text.lower())


def has_a_known_word(text: str) -> bool:
    """Says whether a row's text has a word that statements in a known language use. Short ones occur in any."""
    of_rows = f"{cues.INCOME} {cues.SPENDING} {cues.PAYMENTS} {cues.REFUNDS} {cues.FEE} {cues.OTHER_PARTY}".split()
    return any(len(word) > 4 and (word in of_rows or word in _MEANINGS) for word in _words(text))


def starts_dates_with_the_day(language: str) -> bool:
    import babel

    pattern: str = babel.Locale(language).date_formats["short"].pattern
    return pattern.startswith("d")


_DIRECTIONS = {
    **dict.fromkeys([*_of_role("debit"), *vocabulary.MONEY_OUT.split()], -1),
    **dict.fromkeys([*_of_role("credit"), *vocabulary.MONEY_IN.split()], 1),
}


def directions(marks: Collection[str]) -> dict[str, int]:
    """Gives -1 for money out and 1 for money in, for those of a column's marks that have a known meaning."""
    words = {mark: _as_listed(mark) for mark in marks}
    known = _DIRECTIONS | _directions_as_a_pair(set(words.values()))
    return {mark: known[word] for mark, word in words.items() if word in known}


def _as_listed(mark: str) -> str:
    """Spells a mark as the vocabulary does. A single character stays, as it may be a sign."""
    return "_".join(_words(mark)) if len(mark) > 1 else mark.casefold()


def _directions_as_a_pair(words: set[str]) -> dict[str, int]:
    """Marks such as D mean something only together with their opposite, but for those of the commonest pairs."""
    pairs = [pair.split() for pair in vocabulary.PAIRS]
    fitting = [pair for pair in pairs if words >= set(pair)] or [pair for pair in pairs[:2] if words <= set(pair)]
    if not fitting:
        return {}
    money_out, money_in = fitting[0]
    return {money_out: -1, money_in: 1}


def is_lone_mark(mark: str) -> bool:
    return mark.casefold() in vocabulary.LONE_MARKS.split()


def is_reversal(mark: str) -> bool:
    return "_".join(_words(mark)) in vocabulary.REVERSALS.split()


class Label(IntEnum):
    """Ranks how surely a cell says that its line is a total or a balance."""

    NONE = 0
    MENTION = 1  # as in "Saldo fattura 12"
    NAME = 2  # a firm may be called so too, as Total and New Balance are
    BALANCE = 3
    PHRASE = 4


_TOTALS = set(vocabulary.TOTALS.split())
_BALANCES = set(vocabulary.BALANCES.split())
_PHRASES = set(vocabulary.PHRASES.split())
_QUALIFIERS = {*vocabulary.QUALIFIERS.split(), *_DIRECTIONS}


def _words_without_date(cell: str) -> list[str]:
    words = _words(cell)
    if not re.search(r"\d", cell) or (_TOTALS | _BALANCES | _PHRASES).isdisjoint(words):
        return words
    return [word for word in words if not is_calendar_word(word) and word not in ("st", "nd", "rd", "th")]


@lru_cache(10_000)
def label_of(cell: str) -> Label:
    words = _words_without_date(cell)
    if "_".join(word for word in words if word not in _QUALIFIERS) in _PHRASES or "_".join(words) in _PHRASES:
        return Label.PHRASE
    if len(words) == 1 and words[0] != "saldo" and words[0].endswith("saldo"):
        return Label.BALANCE
    if not (_TOTALS | _BALANCES).intersection(words):
        return Label.NONE
    if words in (["new", "balance"], ["total"], ["suma"], ["sum"]):
        return Label.NAME
    if set(words) - _TOTALS - _BALANCES - _QUALIFIERS:
        return Label.MENTION
    return Label.PHRASE if len(words) > 1 else Label.BALANCE
