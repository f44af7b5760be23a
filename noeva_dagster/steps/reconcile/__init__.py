"""The `reconcile` action."""
