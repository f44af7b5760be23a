"""The editor of a `rules` step."""
