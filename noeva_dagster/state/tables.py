"""The tables of operations.db as they are today. A change here needs a migration."""

import sqlalchemy as sa

REVISION = "0003"

metadata = sa.MetaData()

# One Dagster run may span several pipelines, and has a row for each. Numbers order everything; clocks are for people.
executions = sa.Table(
    "executions",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("ended_at", sa.DateTime(timezone=True)),
    sa.Column("duration_ms", sa.BigInteger),
    sa.Column("records_in", sa.Integer),
    sa.Column("records_out", sa.Integer),
    sa.Column("metrics", sa.JSON),
    sa.Column("number", sa.BigInteger),
    sa.Column("arrival", sa.BigInteger),  # the number of the run that first read its files
    sa.Column("corrections_seen", sa.BigInteger),  # the number of the last correction that it applies
    sa.Column("plan", sa.String),  # a fingerprint
    sa.Column("placeholders", sa.String),  # a fingerprint of the values that its record steps use
    sa.Column("delivered", sa.Boolean),  # something, though it may have failed afterwards
    sa.Column("committed", sa.JSON(none_as_null=True)),  # keys of the steps whose records went all the way
    sa.Index("executions_by_number", "pipeline", "number"),
)

# The dead letters themselves are Parquet in the store. A batch is those of one run, step and source file.
dead_letter_batches = sa.Table(
    "dead_letter_batches",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.String, nullable=False),
    sa.Column("run_id", sa.String, nullable=False),
    sa.Column("step", sa.String, nullable=False),
    sa.Column("origin", sa.String, nullable=False),
    sa.Column("letters", sa.BigInteger, nullable=False),
    sa.Column("of_a_file", sa.Boolean, nullable=False),  # the file itself was refused
    sa.Column("state", sa.String, nullable=False),
    sa.Column("file", sa.String),  # its name in that run
    sa.Column("corrected", sa.BigInteger),  # records that were fixed or discarded, and may be reopened
    sa.Column("arrival", sa.BigInteger),
    sa.Column("corrections_seen", sa.BigInteger),
    sa.Column("questions", sa.BigInteger),  # among its letters
    sa.Index("batches_by_state", "pipeline", "state"),
    sa.Index("batches_by_run", "run_id"),
)

logs = sa.Table(
    "logs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("execution_id", sa.String, nullable=False, index=True),
    sa.Column("pipeline", sa.String, nullable=False),
    sa.Column("step", sa.String, nullable=False),
    sa.Column("level", sa.String, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
)

entities = sa.Table(
    "entities",
    metadata,
    sa.Column("id", sa.String, primary_key=True),  # <kind>:<name>
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("name", sa.String, nullable=False),
)

# From a source to a pipeline, or from a pipeline to a destination or a database.
relations = sa.Table(
    "relations",
    metadata,
    sa.Column("from_id", sa.String, primary_key=True),
    sa.Column("to_id", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("last_status", sa.String, nullable=False),
    sa.Column("last_execution_id", sa.String, nullable=False),
    sa.Column("last_run_at", sa.DateTime(timezone=True), nullable=False),
)

# In the tables below, `step` is a step's key: the name that it first had.
step_keys = sa.Table(
    "step_keys",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False),  # in the last run that had it
    sa.Column("action", sa.String, nullable=False),
    sa.Column("location", sa.String),  # a fingerprint
    sa.Column("has_state", sa.Boolean, nullable=False),
)

# Every version of every file that a `read` step has seen. `state/file_versions.py` explains the columns.
file_versions = sa.Table(
    "file_versions",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("origin", sa.String, primary_key=True),
    sa.Column("step", sa.String, nullable=False),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("sha256", sa.String),
    sa.Column("size", sa.BigInteger),
    sa.Column("modified", sa.Double),
    sa.Column("arrival", sa.BigInteger, nullable=False),
    sa.Column("progress", sa.String, nullable=False),
    sa.Column("has_name", sa.Boolean, nullable=False),
    sa.Column("is_refused", sa.Boolean, nullable=False),
    sa.Column("is_out", sa.Boolean, nullable=False),
    sa.Column("copy_of", sa.String),
    sa.Column("copy_choice", sa.String),
    sa.Column("successor", sa.String),
    sa.Column("succession", sa.String),
)

# The ledger: what each `read` step last took under each name.
taken_files = sa.Table(
    "taken_files",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("size", sa.BigInteger),
    sa.Column("sha256", sa.String),  # null for a file that was refused as too large
    sa.Column("version", sa.String),  # while the source shows this, the content is the same and need not be read
    sa.Column("run_id", sa.String, nullable=False),
    sa.Column("as_of", sa.Double, nullable=False),  # when it was taken, in seconds since 1970
    sa.Column("arrival", sa.BigInteger),
    sa.Column("origin", sa.String),
)

# Each file that `read.after` has moved, or is to move. `state/moves.py` explains the columns.
moves = sa.Table(
    "moves",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("arrival", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("sha256", sa.String),
    sa.Column("modified", sa.Double),
    sa.Column("version", sa.String),
    sa.Column("mail", sa.String),
    sa.Column("is_refused", sa.Boolean, nullable=False),
    sa.Column("source", sa.String, nullable=False),
    sa.Column("folder", sa.String, nullable=False),
    sa.Column("name_there", sa.String, nullable=False),
    sa.Column("next_folder", sa.String),
    sa.Column("next_name", sa.String),
)

# What each mail of a mailbox holds, so that none is downloaded at each look. It is only a cache.
known_mails = sa.Table(
    "known_mails",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("mailbox", sa.String, primary_key=True),  # a fingerprint
    sa.Column("uid", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("uid_validity", sa.BigInteger, nullable=False),
    sa.Column("facts", sa.JSON, nullable=False),
)

# What each arrival gave a remembering step.
shares = sa.Table(
    "shares",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("arrival", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("run_id", sa.String, nullable=False),
    sa.Column("has_snapshot", sa.Boolean, nullable=False),  # a checkpoint of it and all before, as they now are
)

# What each `reconcile` step has proved or held.
statements = sa.Table(
    "statements",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.String, nullable=False),
    sa.Column("step", sa.String, nullable=False),
    sa.Column("origin", sa.String, nullable=False),
    sa.Column("file", sa.String, nullable=False),
    sa.Column("account", sa.String, nullable=False),
    sa.Column("currency", sa.String, nullable=False),
    sa.Column("first_day", sa.String),
    sa.Column("last_day", sa.String),
    sa.Column("opening", sa.String),
    sa.Column("closing", sa.String),
    sa.Column("last_balances", sa.JSON, nullable=False),
    sa.Column("is_held", sa.Boolean, nullable=False),
    sa.Column("arrival", sa.BigInteger, nullable=False),
    sa.Column("day_balances", sa.JSON),
    sa.Column("is_unproved", sa.Boolean),
    sa.Column("opening_day", sa.String),
    sa.Column("closing_day", sa.String),
    sa.Column("bank", sa.String),
)

# The link of each `to: feed:` step, and the last good file, which is a whole blob.
feeds = sa.Table(
    "feeds",
    metadata,
    sa.Column("pipeline", sa.String, primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("token", sa.String, nullable=False),
    sa.Column("name", sa.String),
    sa.Column("sha256", sa.String),
    sa.Column("published_at", sa.Double),
)

# Every fix, discard, answer and reopening. Rows are only added, and `step` is the step's name at the time.
corrections = sa.Table(
    "corrections",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.String, nullable=False),
    sa.Column("step", sa.String, nullable=False),
    sa.Column("letter", sa.String, nullable=False),
    sa.Column("run_id", sa.String, nullable=False),  # of the dead letter that was looked at
    sa.Column("origin", sa.String, nullable=False),
    sa.Column("row", sa.BigInteger),
    sa.Column("key", sa.String),
    sa.Column("state", sa.String, nullable=False),  # fixed, discarded, answered or reopened
    sa.Column("changes", sa.JSON, nullable=False),  # field: {old, new}, and `typed` for a number or date cell
    sa.Column("who", sa.String, nullable=False),
    sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("number", sa.BigInteger),  # within the pipeline
    sa.Column("arrival", sa.BigInteger),
    sa.Column("file", sa.String),
    sa.Column("line", sa.BigInteger),
    sa.Column("code", sa.String),
    sa.Column("content", sa.Text),  # JSON: what the row said as it arrived, in which part, and which of its twins it is
    sa.Column("dead_letter", sa.Text),  # JSON: the rest of the letter, to show if it is reopened
    sa.Index("corrections_by_step", "pipeline", "step"),
)
