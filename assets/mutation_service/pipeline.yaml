name: mutation_service
description: Watches an inbox, passes each new text through a program, and delivers the result encrypted.
# First: noeva vault set mutation_key --new-key
params: {inbox: inbox, output: out}
dead_letters: refused
trigger:
  every: 2m
  files: arrivals
  events:
    - {watch: "{{inbox}}", delay: 500ms}
steps:
  - {name: arrivals, action: read, from: "{{inbox}}", match: '\.txt$', min_age: 2s, only_new: true}
  - name: mutated
    description: Capitals, as a stand-in for your own program.
    action: process
    executable: tr
    args: ["[:lower:]", "[:upper:]"]
    pass_env: [PATH]
    stdin: true
    stdout: {file: "{{name}}.age", key: mutation_key}
    timeout_ms: 10000
    concurrency: 2
  - {name: delivered, action: write, to: "{{output}}"}
