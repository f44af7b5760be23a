"""Errors meant for people: each message names its cause and is shown without a traceback."""

import difflib
import re
from collections.abc import Iterable


class NoevaError(Exception):
    """Something that the user can put right."""


class DefinitionError(NoevaError, ValueError):
    """A wrong definition or param. Nothing has run."""


class StepError(NoevaError):
    """A step cannot go on."""


class TransientError(StepError):
    """Trouble that may pass. `wait` is the seconds for which the other end asked to be left alone."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class NeverSent(TransientError):
    """No connection was made, so trying again is safe whatever was to be sent."""


class TimedOut(TransientError):
    def __init__(self, timeout_ms: int) -> None:
        super().__init__(f"timed out after {timeout_ms} ms")


class MissingExtra(NoevaError):
    def __init__(self, what: str, extra: str) -> None:
        super().__init__(f"{what} needs an extra: in Noeva's folder, run `pip install '.[{extra}]'`")


class OptionError(ValueError):
    """A wrong option, raised while a model is validated. `path` leads from that model to the option."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class UnreadableFile(NoevaError):
    """A file that cannot be read as declared. `cause` holds no data, so that files can be grouped by it."""

    def __init__(self, cause: str, line: int | None = None, found: str | None = None) -> None:
        super().__init__(cause if found is None else f"{cause} (found {found})")
        self.cause = cause
        self.line = line
        self.found = found
        self.row: int | None = None
        self.share = 0.0  # how much of the named columns the file has


def nearest(name: str, valid: Iterable[str]) -> str:
    """Ends a message about an unknown name: suggests the one that was mistyped or cut short, or else lists them all."""
    names = list(valid)
    if not names:
        return "there are none"
    by_lower_case = {known.lower(): known for known in names}
    candidates = _probably_meant(name.lower(), list(by_lower_case))
    if len(candidates) == 1:
        return f"did you mean `{by_lower_case[candidates[0]]}`?"
    return f"expected one of: {', '.join(names)}"


def _probably_meant(typed: str, names: list[str]) -> list[str]:
    # One letter in four may be wrong. In three, a wrong letter makes another word: `tsv` is no slip for `csv`.
    misspelt = difflib.get_close_matches(typed, names, n=1, cutoff=0.75)
    if misspelt or len(typed) < 3:
        return misspelt
    swapped = [name for name in names if len(typed) == 3 and sorted(name) == sorted(typed)]
    cut_short = [name for name in names if name.startswith(typed)]
    return swapped or cut_short


def cut(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot steer a terminal or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], text)


def describe(error: BaseException) -> str:
    """Words an exception in one line."""
    if isinstance(error, NoevaError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
