"""The forms in which a step's options name the fields of its input. An editor needs them to rename a field."""

from enum import Enum, auto

DELIVERED_BY_NAME = "delivers each field under its own name, which the receiver knows"


class Reference(Enum):
    NAMES = auto()  # a name, a list of names, or a map whose values are names
    SORT_KEYS = auto()  # names, each of which may have a minus before it
    PLACEHOLDERS = auto()  # texts that hold `{{name}}`
    TITLES = auto()  # names that a receiver sees, or a map from each title to its field
    CONTRACT = auto()  # a map from each field to its type and limits
    TOTALS = auto()  # a map from each new field to a kind of total and its field
    TABLE_PAIRS = auto()  # a map from each of our fields to one of a named input, or names that both have
    RULES = auto()  # formulas and JSONLogic, which may be in a file of their own
