description: Banque Populaire and Caisse d'Épargne (France).
sources:
  - https://github.com/NonoHM/budgetpilot/blob/HEAD/src/lib/server/import/profiles/banque-populaire.ts
  - https://github.com/Djoulzy/compta/blob/HEAD/README.md
parse:
  format: csv
  columns:
    date: Date de comptabilisation
    counterparty: Libelle simplifie
    description: Libelle operation
    details: Informations complementaires
    reference: Reference
    out: Debit
    in: Credit
    # These only tell this export from others.
    ticked: Pointage operation
  encoding: cp1252
  constants: {currency: EUR}
# The patterns refuse a row of a copy that was saved again as UTF-8, whose accents would be garbled.
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " ", debit: out, debit_signed: true, credit: in}
  description: {type: text, required: false, pattern: '(?:[^Ã]|Ã[A-Z ]|Ã$)*'}
  details: {type: text, required: false}
  counterparty: {type: text, required: false, pattern: '(?:[^Ã]|Ã[A-Z ]|Ã$)*'}
  reference: {type: text, required: false}
set:
  description: trim(concat(description, ' ', details))
