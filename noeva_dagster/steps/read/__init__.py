"""The `read` action."""
