"""A file's encoding is the one that the user names, or that its format has it declare. No reader guesses another."""


def wrong_encoding(encoding: str) -> str:
    return f"the file is not {encoding} text; set `encoding` to the one it has, such as cp1252"
