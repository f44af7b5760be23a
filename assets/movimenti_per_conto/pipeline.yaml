name: movimenti_per_conto
description: One CSV per account, with its movements in date order.
params: {input: estratti, output: out, max_records: 100000}
dead_letters: scarti

steps:
  - name: estratti
    description: The bank statements, as they arrived.
    action: read
    from: "{{input}}"
    match: '(?i)\.csv$'

  - name: righe
    description: One row of text for each movement.
    action: parse
    format: csv
    columns: [conto, data, descrizione, importo]

  - name: movimenti
    description: The movements that have an account, a real date and an exact amount.
    action: validate
    fields:
      conto: text
      data: date
      descrizione: {type: text, required: false}
      importo: {type: decimal, scale: 2}

  - name: ordina
    description: The movements by account, then by date.
    action: sort
    by: [conto, data]
    max_records: "{{max_records}}"

  - name: componi_file
    description: One CSV for each account.
    action: serialize
    format: csv
    delimiter: ";"
    group_by: conto
    file_name: "movimenti-{{conto}}.csv"

  - name: file_per_conto
    description: The files, delivered to the output folder.
    action: write
    to: "{{output}}"
