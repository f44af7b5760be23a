"""A pipeline's definition: the model, its graph, and loading it from YAML."""
