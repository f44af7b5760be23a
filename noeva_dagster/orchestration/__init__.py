"""The Dagster side: assets, resources, the executor, and launching a run."""
