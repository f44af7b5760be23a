"""The one place that starts a user's program, and that sees to it that nothing of it is left."""
