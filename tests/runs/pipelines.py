"""The steps and the small helpers that the tests of deliveries share."""

import sqlite3
from contextlib import closing

READ = {"action": "read", "from": "in"}
READ_NEW = READ | {"only_new": True}
PARSE = {"action": "parse", "format": "csv"}
CHECK = {"action": "validate", "fields": {"id": "text", "amount": "integer"}}
BOOK = {"action": "accumulate", "same": ["id"]}
TOTALS = {"action": "aggregate", "by": ["id"], "fields": {"amount": {"sum": "amount"}}}
CSV = {"action": "serialize", "format": "csv", "columns": ["id", "amount"]}
PER_FILE = CSV | {"group_by": "_file", "file_name": "{{_file}}"}
BY_RUN = CSV | {"file_name": "{{run_id}}.csv"}
BY_ID = CSV | {"group_by": "id", "file_name": "{{id}}.csv"}
WRITE = {"action": "write", "to": "out"}
LOAD = {"action": "load", "url": "sqlite:///a.db", "table": "t"}
TELL = {"name": "tell", "command": ["test", "!", "-e", "down"]}  # it fails while there is a file `down`


def send(project, name, *rows):
    """Puts a file with these lines into the inbox, and runs."""
    project.write(f"in/{name}", "\n".join(["id,amount", *rows, ""]))
    return project.run()


def in_files(project):
    return sorted(line for text in project.delivered().values() for line in text.splitlines()[1:])


def in_table(project):
    with closing(sqlite3.connect(project.path / "a.db")) as database:
        return sorted(f"{key},{amount}" for key, amount in database.execute("select id, amount from t"))


def answer(project, code, choice):
    """Answers the one open question, and replays."""
    (question,) = project.letters()
    assert question["code"] == code
    assert project.answer(question, choice).exit_code == 0
    return project.replay()


def status(project):
    return project.command("status", ".")
