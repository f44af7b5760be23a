description: Crédit Mutuel and CIC, current accounts, with debit and credit in two columns (France).
sources:
  - https://github.com/afup/web/blob/HEAD/sources/AppBundle/Compta/Importer/CreditMutuel.php
  - https://github.com/vrischmann/beancount-importers/blob/HEAD/synthetic/ccm-courant/README.md
parse:
  format: csv
  columns:
    date: Date
    out: Débit
    in: Crédit
    description: Libellé
    balance: Solde
    # These only tell this export from others.
    value_date: Date de valeur
  encoding: iso-8859-15
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " ", debit: out, debit_signed: true, credit: in}
  balance: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  description: {type: text, required: false}
