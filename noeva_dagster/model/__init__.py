"""What every package shares: records, options, placeholders and errors."""
