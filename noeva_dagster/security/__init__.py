"""Secrets, seals, masks, quoting, and the loading of users' code."""
