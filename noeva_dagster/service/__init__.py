"""What a service does between runs: it listens for events, and checks whether a run is wanted."""
