"""Placeholders in a command.

A value never enters the shell's text. Its placeholder becomes a reference to a variable, quoted to suit the place where
it stands. What is refused are the places whose text is read as code a second time.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import PLACEHOLDER, as_text, fill, names_in

SHELL = re.compile(r"(?:ba|da|k|z|a)?sh")
_INTERPRETER = re.compile(rf"{SHELL.pattern}|python[0-9.]*|perl|ruby|node|php|su|psql|mysql")
_CODE_FLAG = re.compile(r"-[A-Za-z]*[ceEr]|--(?:eval|command|execute)")
_EVALUATES = {"eval", "trap", "let", "alias", "watch"}
_CODE_FROM_OPERAND = {"ssh": slice(1, None), "sqlite3": slice(1, None), "awk": slice(0, 1)}
_BEFORE_COMMAND = re.compile(r"(?s)\w+=.*|[!{]|if|then|elif|else|while|until|do|time|exec|command|env|sudo|nohup")
_HERE_DOCUMENT = re.compile(r"""<<(?!<)(-?)[ \t]*((?:\\.|'[^']*'|"[^"]*"|[^\s;&|<>()])+)""")
_CLOSED_OFF = {"$((": "arithmetic", "((": "arithmetic", "$[": "arithmetic", "${": "${…}"}
_QUOTED_OFF = {"`": "backticks", "$'": "$'…'"}


def safe_command(argv: Sequence[str], values: Mapping[str, object] | None = None) -> tuple[list[str], dict[str, str]]:
    """The arguments to launch, and the variables that they refer to. Without `values` it only checks."""
    variables: dict[str, str] = {}
    values = {name: "" for word in argv for name in names_in(word)} if values is None else values
    script = _script_position(argv)
    _refuse_read_again([word for position, word in enumerate(argv) if position != script])
    words = [
        _Script(word, variables).rewritten() if position == script else fill(word, values)
        for position, word in enumerate(argv)
    ]
    return words, {variable: as_text(values[name]) for name, variable in variables.items()}


def _script_position(argv: Sequence[str]) -> int | None:
    """Where the text is in `sh -c TEXT`."""
    if SHELL.fullmatch(_program(argv[0])):
        return next((n + 1 for n, word in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
    return None


def _program(word: str) -> str:
    return word.rpartition("/")[2]


def _refuse(text: str, place: str) -> NoReturn:
    name = names_in(text)[0]
    variable = name.replace("-", "_")
    raise OptionError(
        f"{{{{{name}}}}} cannot be kept as mere text {place}. Use the environment variable ${variable} there; an "
        f'`output` or a hook variable is one already, and a param needs `env: {{{variable}: "{{{{{name}}}}}"}}`'
    )


def _from_command_name(words: Sequence[str]) -> list[str]:
    bare = [word.strip("'\"") for word in words]
    return next((bare[n:] for n, word in enumerate(bare) if not _BEFORE_COMMAND.fullmatch(word)), [])


def _refuse_read_again(command: Sequence[str]) -> None:
    if not (words := _from_command_name(command)):
        return
    name = _program(words[0])
    if PLACEHOLDER.fullmatch(words[0]):
        _refuse(words[0], "as the name of a command")
    operands = [n for n in range(1, len(words)) if not words[n].startswith("-") and len(words[n - 1].strip("-")) != 1]
    code = operands[_CODE_FROM_OPERAND.get(name, slice(0))]
    compares_numbers = name == "[[" and any(re.fullmatch("-(eq|ne|[lg][te])", word) for word in words)
    for position, word in enumerate(words):
        if not (position and names_in(word)):
            continue
        if name in _EVALUATES or compares_numbers or position in code:
            _refuse(word, f"where `{name}` reads it as code")
        for earlier in map(_program, words[:position]) if _CODE_FLAG.fullmatch(words[position - 1]) else ():
            if _INTERPRETER.fullmatch(earlier):
                _refuse(word, f"where `{earlier}` reads it as code")


class _Script:
    """Walks shell text as far as is needed to know which quotes surround each placeholder."""

    def __init__(self, text: str, variables: dict[str, str]) -> None:
        self._text, self._variables = text, variables
        self._at = 0
        self._written: list[str] = []

    def rewritten(self) -> str:
        if names_in(self._text):
            self._commands()
        return "".join(self._written) + self._text[self._at :]

    def _commands(self, substituted: bool = False) -> None:
        """To the end, or if `substituted` to the `)` that closes a `$(`."""
        words: list[str] = []
        documents: list[tuple[re.Match[str], list[str]]] = []
        start, open_brackets, open_cases = self._at, 0, 0
        while True:
            character = self._text[self._at : self._at + 1]
            if character == "#" and self._at == start:
                start = self._copy_to(self._line_end())
            elif found := _HERE_DOCUMENT.match(self._text, self._at):
                documents.append((found, words))
                self._copy_to(found.end())
            elif self._ahead(">&", "<&", "<<<"):
                self._copy_to(self._at + 2)
            elif character not in " \t\n;&|()" or self._ahead("(("):
                self._word_part(character)
            else:
                words += filter(None, [self._text[start : self._at]])
                start = self._copy_to(self._at + 1)
                if character in (" ", "\t"):
                    continue
                _refuse_read_again(words)
                first = (_from_command_name(words) or [""])[0]
                open_cases += (first == "case") - (first == "esac")
                words = []
                open_brackets += 0 if open_cases else (character == "(") - (character == ")")
                while character == "\n" and documents:
                    start = self._here_document(*documents.pop(0))
                if not character or (substituted and open_brackets < 0):
                    return

    def _word_part(self, character: str) -> None:
        if character == "'":
            end = (self._text + "'").index("'", self._at + 1) + 1
            quoted = self._text[self._at : end]
            self._written.append(PLACEHOLDER.sub(lambda found: f"'\"{self._reference(found[1])}\"'", quoted))
            self._at = end
        elif character == '"':
            self._copy_to(self._at + 1)
            while self._at < len(self._text) and not self._ahead('"'):
                self._expansion(quote="")
            self._copy_to(self._at + 1)
        else:
            self._expansion(quote='"')

    def _expansion(self, quote: str) -> None:
        """One character, or one whole expansion. `quote` is what a reference needs around it here."""
        text, at = self._text, self._at
        openings = [*_CLOSED_OFF, *_QUOTED_OFF] if quote else ["$((", "$[", "${", "`"]
        if found := PLACEHOLDER.match(text, at):
            self._written.append(quote + self._reference(found[1]) + quote)
            self._at = found.end()
        elif text[at] in "$\\" and PLACEHOLDER.match(text, at + 1):
            self._written.append("\\" + text[at])  # as in `${{price}}`: the sign stands for itself
            self._at += 1
        elif opening := next((opening for opening in openings if self._ahead(opening)), None):
            end = self._end_of(opening)
            if names_in(text[at:end]):
                _refuse(text[at:end], f"inside {(_CLOSED_OFF | _QUOTED_OFF)[opening]}")
            self._copy_to(end)
        elif self._ahead("$("):
            self._copy_to(at + 2)
            self._commands(substituted=True)
        else:
            self._copy_to(at + (2 if self._ahead("\\", "$$") else 1))

    def _end_of(self, opening: str) -> int:
        depth, closing = 0, {"(": ")", "[": "]", "{": "}"}.get(opening[-1], opening[-1])
        start = self._at + (len(opening) if opening in _QUOTED_OFF else 0)
        for found in re.compile(rf"(?s)\\.|[{re.escape(opening[-1] + closing)}]").finditer(self._text, start):
            depth += -1 if found[0] == closing else found[0] == opening[-1]
            if found[0] == closing and depth <= 0:
                return found.end()
        return len(self._text)

    def _here_document(self, opening: re.Match[str], command: Sequence[str]) -> int:
        marker = re.sub(r"""['"\\]""", "", opening[2])
        last = re.compile(rf"(?m)^{chr(9) + '*' if opening[1] else ''}{re.escape(marker)}$|\Z")
        closing = last.search(self._text, self._at)
        assert closing is not None
        if names_in(body := self._text[self._at : closing.start()]):
            reader = _program((_from_command_name(command) or [""])[0])
            if marker != opening[2]:
                _refuse(body, "in a quoted here-document")
            if _INTERPRETER.fullmatch(reader) or reader in ("ssh", "sqlite3"):
                _refuse(body, f"where `{reader}` reads it as code")
            while self._at < closing.start():
                self._expansion(quote="")
        return self._copy_to(closing.end() + 1)

    def _reference(self, name: str) -> str:
        return "${" + self._variables.setdefault(name, f"NOEVA_VALUE_{len(self._variables) + 1}") + "}"

    def _ahead(self, *starts: str) -> bool:
        return self._text.startswith(starts, self._at)

    def _line_end(self) -> int:
        return (self._text + "\n").index("\n", self._at)

    def _copy_to(self, end: int) -> int:
        self._written.append(self._text[self._at : end])
        self._at = end
        return end
