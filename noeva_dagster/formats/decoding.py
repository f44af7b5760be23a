"""What readers say of bytes that are not in the expected encoding. None of them guesses another."""


def wrong_encoding(encoding: str) -> str:
    return f"the file is not {encoding} text; set `encoding` to the one it has, such as cp1252"
