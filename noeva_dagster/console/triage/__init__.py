"""The pages on which people decide about dead letters."""
