import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Project

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("NOEVA_HOME", raising=False)
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.delenv("NOEVA_VAULT_IDENTITY", raising=False)
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY_FILE", f"{tmp_path}-identity")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
