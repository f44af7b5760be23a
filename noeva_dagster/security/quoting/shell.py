"""Placeholders in a command.

A value never enters the shell's text. Its placeholder becomes a reference to a variable, quoted to suit the place where
it stands. What is refused are the places whose text is read as code a second time.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import PLACEHOLDER, as_text, fill, names_in

SHELL = re.compile(r"(?:ba|da|k|z|a)?sh")
_INTERPRETER = re.compile(rf"{SHELL.pattern}|python[0-9.]*|perl|ruby|node|php|su|psql|mysql")
_CODE_FLAG = re.compile(r"-[A-Za-z]*[ceEr]|--(?:eval|command|execute)")
_EVALUATES = {"eval", "trap", "let", "alias", "watch"}
# Which operands of each program are code. Those of `ssh` and `sqlite3` come after the host or the database.
_CODE_FROM_OPERAND = {"ssh": slice(1, None), "sqlite3": slice(1, None), "awk": slice(0, 1)}
_BEFORE_COMMAND = re.compile(r"(?s)\w+=.*|[!{]|if|then|elif|else|while|until|do|time|exec|command|env|sudo|nohup")
_HERE_DOCUMENT = re.compile(r"""<<(?!<)(-?)[ \t]*((?:\\.|'[^']*'|"[^"]*"|[^\s;&|<>()])+)""")
_SEPARATORS = " \t\n;&|()"

# The expansions in which no placeholder may stand: how each opens, and what a message calls it.
_BRACKETED = {"$((": "arithmetic", "((": "arithmetic", "$[": "arithmetic", "${": "${…}"}
_QUOTED = {"`": "backticks", "$'": "$'…'"}
_EXPANSIONS = _BRACKETED | _QUOTED
_EXPANDED_IN_DOUBLE_QUOTES = ("$((", "$[", "${", "`")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


def safe_command(argv: Sequence[str], values: Mapping[str, object] | None = None) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments to launch, and the variables that they refer to. Without `values` it only checks."""
    if values is None:
        values = {name: "" for word in argv for name in names_in(word)}
    script_position = _script_position(argv)
    _refuse_read_again([word for position, word in enumerate(argv) if position != script_position])

    variables: dict[str, str] = {}  # the variable that stands for each placeholder
    words = []
    for position, word in enumerate(argv):
        if position == script_position:
            words.append(_Script(word, variables).rewritten())
        else:
            words.append(fill(word, values))
    return words, {variable: as_text(values[name]) for name, variable in variables.items()}


def _script_position(argv: Sequence[str]) -> int | None:
    """Returns the position of the text in `sh -c TEXT`, or None for any other command."""
    if not SHELL.fullmatch(_program(argv[0])):
        return None
    for position, word in enumerate(argv[:-1]):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word):
            return position + 1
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
    """Returns the words without their quotes, and without the assignments and keywords before the command's name."""
    bare = [word.strip("'\"") for word in words]
    for position, word in enumerate(bare):
        if not _BEFORE_COMMAND.fullmatch(word):
            return bare[position:]
    return []


def _command_name(words: Sequence[str]) -> str:
    command = _from_command_name(words)
    return command[0] if command else ""


def _refuse_read_again(command: Sequence[str]) -> None:
    """Refuses a placeholder that stands for the command's name, or in an argument that is run as code."""
    words = _from_command_name(command)
    if not words:
        return
    if PLACEHOLDER.fullmatch(words[0]):
        _refuse(words[0], "as the name of a command")
    for position in range(1, len(words)):
        if names_in(words[position]):
            reader = _reader_as_code(words, position)
            if reader:
                _refuse(words[position], f"where `{reader}` reads it as code")


def _reader_as_code(words: Sequence[str], position: int) -> str | None:
    """Returns the program that would run the word at this position as code, if there is one."""
    name = _program(words[0])
    if name in _EVALUATES:
        return name
    if name == "[[" and any(re.fullmatch("-(eq|ne|[lg][te])", word) for word in words):
        return name  # it evaluates both sides of a comparison of numbers
    if name in _CODE_FROM_OPERAND and position in _operand_positions(words)[_CODE_FROM_OPERAND[name]]:
        return name
    if _CODE_FLAG.fullmatch(words[position - 1]):
        # The interpreter need not be the command, as in `find . -exec sh -c TEXT`.
        for word in words[:position]:
            if _INTERPRETER.fullmatch(_program(word)):
                return _program(word)
    return None


def _operand_positions(words: Sequence[str]) -> list[int]:
    """An operand is neither an option nor the value of a one-letter option."""
    positions = []
    for position in range(1, len(words)):
        is_option = words[position].startswith("-")
        follows_one_letter = len(words[position - 1].strip("-")) == 1
        if not is_option and not follows_one_letter:
            positions.append(position)
    return positions


@dataclass(frozen=True)
class _HereDocument:
    """A `<<MARKER`, whose text starts on the next line."""

    marker: str  # as written, with any quotes
    strips_tabs: bool
    command: list[str]  # the words of the command that reads it, to which the later ones are still added


@dataclass
class _Nesting:
    """Counts the open brackets, to tell which `)` closes a `$(`."""

    brackets: int = 0
    cases: int = 0

    def note(self, command_name: str, separator: str) -> None:
        if command_name == "case":
            self.cases += 1
        elif command_name == "esac":
            self.cases -= 1
        if self.cases:  # there a `)` only ends a pattern
            return
        if separator == "(":
            self.brackets += 1
        elif separator == ")":
            self.brackets -= 1


class _Script:
    """Walks shell text as far as is needed to know which quotes surround each placeholder.

    Each method copies the part that it is named after to the result, with references in place of placeholders.
    """

    def __init__(self, text: str, variables: dict[str, str]) -> None:
        self._text = text
        self._variables = variables
        self._at = 0
        self._written: list[str] = []

    def rewritten(self) -> str:
        if names_in(self._text):
            self._commands()
        return "".join(self._written) + self._text[self._at :]

    def _commands(self, substituted: bool = False) -> None:
        """Goes to the end of the text, or if `substituted` to the `)` that closes a `$(`."""
        nesting = _Nesting()
        documents: list[_HereDocument] = []
        while True:
            words = self._simple_command(documents)
            separator = self._character()
            self._copy(1)
            _refuse_read_again(words)
            nesting.note(_command_name(words), separator)
            while separator == "\n" and documents:
                self._here_document(documents.pop(0))
            if not separator or (substituted and nesting.brackets < 0):
                return

    def _simple_command(self, documents: list[_HereDocument]) -> list[str]:
        """Goes up to what ends one command, and returns its words. Its here-documents are added to `documents`."""
        words: list[str] = []
        word_start = self._at
        while True:
            character = self._character()
            opening = _HERE_DOCUMENT.match(self._text, self._at)
            if character == "#" and self._at == word_start:
                self._copy_to(self._next("\n", self._at))
                word_start = self._at
            elif opening:
                documents.append(_HereDocument(marker=opening[2], strips_tabs=bool(opening[1]), command=words))
                self._copy_to(opening.end())
            elif self._ahead(">&", "<&", "<<<"):
                self._copy(2)
            elif (character and character not in _SEPARATORS) or self._ahead("(("):
                self._word_part(character)
            else:
                word = self._text[word_start : self._at]
                if word:
                    words.append(word)
                if character not in (" ", "\t"):
                    return words
                self._copy(1)
                word_start = self._at

    def _word_part(self, character: str) -> None:
        if character == "'":
            end = self._next("'", self._at + 1) + 1
            quoted = self._text[self._at : end]
            # Single quotes expand nothing, so they are closed before each reference and opened again after it.
            self._written.append(PLACEHOLDER.sub(lambda found: f"'\"{self._reference(found[1])}\"'", quoted))
            self._at = end
        elif character == '"':
            self._copy(1)
            while self._at < len(self._text) and not self._ahead('"'):
                self._expansion(in_double_quotes=True)
            self._copy(1)
        else:
            self._expansion(in_double_quotes=False)

    def _expansion(self, in_double_quotes: bool) -> None:
        """Goes over one placeholder, one whole expansion, or else one character."""
        text = self._text
        start = self._at
        placeholder = PLACEHOLDER.match(text, start)
        openings = _EXPANDED_IN_DOUBLE_QUOTES if in_double_quotes else tuple(_EXPANSIONS)
        if placeholder:
            reference = self._reference(placeholder[1])
            self._written.append(reference if in_double_quotes else f'"{reference}"')
            self._at = placeholder.end()
        elif text[start] in "$\\" and PLACEHOLDER.match(text, start + 1):
            self._written.append("\\" + text[start])  # as in `${{price}}`: the sign stands for itself
            self._at += 1
        elif self._ahead(*openings):
            opening = next(opening for opening in openings if self._ahead(opening))
            end = self._end_of(opening)
            if names_in(text[start:end]):
                _refuse(text[start:end], f"inside {_EXPANSIONS[opening]}")
            self._copy_to(end)
        elif self._ahead("$("):
            self._copy(2)
            self._commands(substituted=True)
        elif self._ahead("\\", "$$"):
            self._copy(2)
        else:
            self._copy(1)

    def _end_of(self, opening: str) -> int:
        """Returns the position after the expansion that opens here."""
        opener = opening[-1]
        closer = _CLOSING_BRACKETS.get(opener, opener)
        start = self._at + len(opening) if opening in _QUOTED else self._at
        escape_or_bracket = re.compile(rf"(?s)\\.|[{re.escape(opener + closer)}]")
        depth = 0
        for found in escape_or_bracket.finditer(self._text, start):
            if found[0] == closer:
                depth -= 1
                if depth <= 0:
                    return found.end()
            elif found[0] == opener:
                depth += 1
        return len(self._text)

    def _here_document(self, document: _HereDocument) -> None:
        marker = re.sub(r"""['"\\]""", "", document.marker)
        indent = r"\t*" if document.strips_tabs else ""
        last_line = re.compile(rf"(?m)^{indent}{re.escape(marker)}$|\Z").search(self._text, self._at)
        assert last_line is not None
        body = self._text[self._at : last_line.start()]
        if names_in(body):
            if marker != document.marker:
                _refuse(body, "in a quoted here-document")
            reader = _program(_command_name(document.command))
            if _INTERPRETER.fullmatch(reader) or reader in ("ssh", "sqlite3"):
                _refuse(body, f"where `{reader}` reads it as code")
            while self._at < last_line.start():
                self._expansion(in_double_quotes=True)  # a here-document expands as double quotes do
        self._copy_to(last_line.end() + 1)

    def _reference(self, name: str) -> str:
        variable = self._variables.setdefault(name, f"NOEVA_VALUE_{len(self._variables) + 1}")
        return "${" + variable + "}"

    def _character(self) -> str:
        """Returns the character that is next, or an empty text at the end."""
        return self._text[self._at : self._at + 1]

    def _ahead(self, *starts: str) -> bool:
        return self._text.startswith(starts, self._at)

    def _next(self, character: str, start: int) -> int:
        """Returns the position of the next such character, or else the end of the text."""
        position = self._text.find(character, start)
        return len(self._text) if position < 0 else position

    def _copy(self, count: int) -> None:
        self._copy_to(self._at + count)

    def _copy_to(self, end: int) -> None:
        self._written.append(self._text[self._at : end])
        self._at = end
