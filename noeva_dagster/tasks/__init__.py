"""Actions that carry no records."""
