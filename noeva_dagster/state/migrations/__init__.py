"""Alembic's scripts for operations.db."""
