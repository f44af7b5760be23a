"""What the editors share: a draft of the definition, its forecast, and saving it."""
