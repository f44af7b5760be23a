description: Société Générale, current accounts (France).
sources:
  - https://github.com/AiroPi/moneymanager/blob/HEAD/readers/societe_generale.py
  - https://github.com/cantino/reckon/blob/HEAD/spec/data_fixtures/invalid_header_example.csv
parse:
  format: csv
  columns:
    date: Date de l'opération
    description: Détail de l'écriture
    amount: Montant de l'opération
    currency: Devise
  encoding: cp1252
  preamble: {account: '^="(\d+)"'}
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  currency: text
  description: {type: text, required: false}
