"""The `aggregate` action."""
