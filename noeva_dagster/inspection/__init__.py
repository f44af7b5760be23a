"""Looks at an unknown file and proposes how to read it. Nothing here is used by a run, which never guesses."""
