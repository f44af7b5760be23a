name: report_mensili
description: A report for each monthly export, made by a program that is used as it is.
version: 1
changes:
  1: The first version.
params: {input: export, output: out}
dead_letters: scarti

steps:
  - name: export
    description: The monthly workbooks, as they arrived.
    action: read
    from: "{{input}}"
    match: '(?i)\.xlsx$'

  - name: report
    description: Totals each month by category, in a text file and in a new sheet of its workbook.
    action: process
    executable: python3
    args: ["{{pipeline_dir}}/report.py"]
    version: "1.0"
    pass_env: [PATH]
    input: "uscita/{{name}}" # the program changes the workbook in place, so it is put where it will be collected
    record_args: ["uscita/{{name}}"]
    timeout_ms: 30000
    concurrency: 2
    summary:
      fields:
        mese: {type: text, pattern: '\d{4}-\d{2}'}
        avvisi: list

  - name: consegna
    description: The reports and the workbooks, delivered to the output folder.
    action: write
    to: "{{output}}"
