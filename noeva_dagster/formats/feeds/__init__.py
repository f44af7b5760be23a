"""Product feeds for sales channels."""
