import sqlite3
from contextlib import closing
from pathlib import Path


def require_sound(database: str) -> None:
    with closing(sqlite3.connect(f"{Path(database).absolute().as_uri()}?mode=ro", uri=True)) as connection:
        (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise ValueError(f"{database} is damaged: {verdict}")
