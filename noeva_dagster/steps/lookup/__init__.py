"""The `lookup` action."""
