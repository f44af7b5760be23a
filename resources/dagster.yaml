# Settings of the Dagster instance behind `noeva run` and `noeva serve`, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
