"""Contracts: what each field must be, compiled to polars."""
