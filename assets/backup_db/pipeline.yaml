name: backup_db
description: Checks a SQLite database, backs it up, and pushes the backup to a git remote.
params: {database: out/shop.db, backups: out/backups}
handlers:
  init:
    # Only for the example: a small database, and a local remote that rejects pushes while `out/reject` exists.
    - command: [sh, setup.sh]
steps:
  - name: check
    description: The database is sound.
    function: checks:require_sound
    args: ["{{database}}"]
  - name: backup
    description: A consistent copy, even while the shop writes.
    action: backup
    from: "{{database}}"
    to: "{{backups}}/shop.db"
  - name: push
    description: The copy goes off site. If that fails the local one still stands, and the run is partial.
    working_dir: "{{backups}}"
    script: |
      git add shop.db
      git commit --quiet --allow-empty --message "Backup of {{run_date}}"
      git push --quiet origin HEAD
    continue_on_error: true
hooks:
  on_partial: echo "{{Name}} made its backup, but {{StepName}} {{Error}}"
