"""The `process` action."""
