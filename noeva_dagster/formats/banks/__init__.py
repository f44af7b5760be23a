"""The standard formats of bank statements."""
