description: Knab (Netherlands).
sources:
  - https://github.com/gpaulissen/ofxstatement-dutch/blob/HEAD/tests/samples/Knab_transactieoverzicht_ok.csv
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    account: Rekeningnummer
    currency: Valutacode
    side: CreditDebet
    amount: Bedrag
    counterparty_account: Tegenrekeningnummer
    counterparty: Tegenrekeninghouder
    description: Omschrijving
    id: Referentie
    date: Boekdatum
fields:
  date: {type: date, format: "%d-%m-%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: ".", sign: side, signs: {D: -1, C: 1}}
  currency: text
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  id: {type: text, required: false, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  account: text
set:
  description: coalesce(description, counterparty)
