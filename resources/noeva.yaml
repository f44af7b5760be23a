# True: only definitions made by `noeva seal` are loaded.
require_seals: false
# `noeva gc` removes a run's records once it is older than this and not among the pipeline's last runs.
keep_days: 30
keep_runs: 5
# For several machines; see the manual's page on scale.
# database: postgresql://noeva@db.example/noeva
# broker: redis://broker.example/0
