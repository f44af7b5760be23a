"""What `noeva serve` listens for. An event only asks for a check."""
