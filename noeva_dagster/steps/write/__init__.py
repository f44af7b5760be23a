"""The `write` action."""
