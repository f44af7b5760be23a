"""Month names, by language."""

from functools import cache
from typing import Literal

Locale = Literal["en", "it", "de", "fr", "es", "pt", "nl"]

# A slash separates other spellings that are not simply the start of the name.
_NAMES: dict[Locale, str] = {
    "en": "january february march april may june july august september october november december",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "de": "januar/jänner februar märz/maerz/mrz april mai juni juli august september oktober november dezember",
    "fr": "janvier février/fevrier mars avril mai juin juillet août/aout septembre octobre novembre décembre/decembre",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre/setiembre octubre noviembre diciembre",
    "pt": "janeiro fevereiro março/marco abril maio junho julho agosto setembro outubro novembro dezembro",
    "nl": "januari februari maart/mrt april mei juni juli augustus september oktober november december",
}


@cache
def months(locale: Locale) -> dict[str, int]:
    """Each name, and each start of one, from three letters up, that fits a single month."""
    fitting: dict[str, set[int]] = {}
    for number, spellings in enumerate(_NAMES[locale].split(), 1):
        for name in spellings.split("/"):
            for length in range(3, len(name) + 1):
                fitting.setdefault(name[:length], set()).add(number)
    return {start: numbers.pop() for start, numbers in fitting.items() if len(numbers) == 1}
