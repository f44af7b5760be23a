"""Talking to other systems: HTTP servers, databases and a browser."""
