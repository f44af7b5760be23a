"""One file an action, and the wrapper that runs them all."""
