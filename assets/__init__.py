"""This project's pipelines: each folder here that holds a `pipeline.yaml`."""

from pathlib import Path

from noeva_dagster import load_definitions
from resources import RESOURCES

defs = load_definitions(Path(__file__).parent, resources=RESOURCES)
