"""This project's Dagster resources. `noeva run` and the UI both use them."""

from noeva_dagster import Store

RESOURCES = {"store": Store()}
