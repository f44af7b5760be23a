"""This project's Dagster resources. `noeva run` and the UI both use them."""

from noeva_dagster import ProcessLauncher, Store, Vault

RESOURCES = {"store": Store(), "launcher": ProcessLauncher(), "vault": Vault()}
