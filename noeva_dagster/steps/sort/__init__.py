"""The `sort` action."""
