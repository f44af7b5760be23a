"""The `merge` action."""
