"""The `parse` action."""
