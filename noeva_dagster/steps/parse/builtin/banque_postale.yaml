description: La Banque Postale, current and savings accounts (France).
sources:
  - https://github.com/Fab2bprog/Rust-Radinus/blob/HEAD/radinus-core/src/csv_statement.rs
  - https://github.com/kledghq/kledg/blob/HEAD/lib/banking/import/presets.ts
parse:
  format: csv
  columns:
    date: Date
    description: Libellé
    amount: Montant(EUROS)
  encoding: cp1252
  preamble: {account: '^Numéro Compte\s*;(\w+)'}
  constants: {currency: EUR}
  skip: [{line: '^(Date|Solde \(\w+\))\s*;\s*[-+\d]'}]  # the day of the download, and its balance
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  description: {type: text, required: false}
