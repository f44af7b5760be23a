name: nightly
description: Calls backup_db as another flow would, and fails unless the backup reached the remote.
steps:
  - name: backup
    command: noeva run ../backup_db --json
    output: RESULT
    continue_on: {exit_code: [2]}
    timeout_ms: 300000
  - name: verdict
    command:
      - python3
      - -c
      - |
        import json, os, sys
        failed = [step["name"] for step in json.loads(os.environ["RESULT"])["steps"] if step["status"] != "ok"]
        sys.exit(f"backup_db did not get through {failed[0]}" if failed else 0)
handlers:
  failure:
    - command: echo "{{Name}} failed at {{StepName}}, which {{Error}}"
