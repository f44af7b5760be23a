"""The `accumulate` action."""
