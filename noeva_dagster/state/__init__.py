"""Everything that outlives a step: the home, its store and its operations database."""
