"""Working with refused records: fixing them, and following any record through a run."""
