"""A run from its lock to its commit, with no Dagster: start, replay, resume, hooks and retention."""
