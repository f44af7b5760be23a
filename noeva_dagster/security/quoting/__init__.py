"""Placeholders inside other languages. In each, a value arrives as text and never as code."""
