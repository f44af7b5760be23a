"""This project's Dagster resources. `noeva run` and the UI both use them."""

from noeva_dagster import ProcessLauncher, Store, Vault

RESOURCES = {"noeva_store": Store(), "launcher": ProcessLauncher(), "vault": Vault()}
