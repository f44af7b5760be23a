"""The pages of one run and its records."""
