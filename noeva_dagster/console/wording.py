"""Noeva's messages in the console's words. They are written for someone at a terminal, with the definition at hand."""

import re

from noeva_dagster.model.errors import counted

_REWORDED = {
    r"; see `noeva [^`]*`|; `noeva inspect --layout` makes one|; see `ragged_rows`, or `skip` if it is not data": "",
    r"\. Add the missing statement, or accept it with `noeva statements --accept \w+`": "",
    r"give it with --set": "type it on this page",
    r"give --encoding|set `encoding` to": "choose its encoding:",
    r"no open dead letter has this id": "it is no longer waiting",
    r"no fixed or discarded record has this id": "there is nothing to undo",
    r"\bdead letter [0-9a-f]{12}-\w+ \((\w+)\)": r"refused (\1)",
    r"\bdead letter(s?)": r"refused record\1",
    r", and `max_shrink` is ([\d.]+%)": r", a loss of \1 or more",
    r"; check `columns` and `delimiter`, or set `header: false`": "",
    r"\brun [0-9a-f]{8}\b": "an earlier run",
    r"`([^`]+)`": r"“\1”",
}
# A guard's message ends with how to override it, and a resumed run may add a remark.
_OVERRIDE = re.compile(r"(?s)(?P<error>.*)\. [^.]*(?P<flag>--allow-shrink|--force)(?:\. This run goes on .*)?$")


def in_plain_words(message: str) -> str:
    message = without_override(message)
    for pattern, words in _REWORDED.items():
        message = re.sub(pattern, words, message)
    return message


def without_override(error: str) -> str:
    """Returns the error without its advice on how to override a guard."""
    match = _OVERRIDE.match(error)
    return match["error"] if match else error


def override_flag(error: str) -> str | None:
    """Returns the flag that would let the run go on, if the error is that of a guard."""
    match = _OVERRIDE.match(error)
    return match["flag"] if match else None


def done_notice(verb: str, count: int, noun: str = "record") -> str:
    """Returns a sentence such as "Fixed 2 records.", or nothing for a count of 0."""
    return f"{verb} {counted(count, noun)}." if count else ""
