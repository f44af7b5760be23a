"""The editor in which a file's columns are mapped to fields."""
