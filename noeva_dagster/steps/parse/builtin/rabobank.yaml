description: Rabobank, current and savings accounts (Netherlands).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/RabobankParser.java
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/test-data/CSV_A_20180414_112204.csv
  - https://github.com/DanielHaitink/YNABGoingDutch/blob/HEAD/banks.json
parse:
  format: csv
  columns:
    account: IBAN/BBAN
    currency: Munt
    id: Volgnr
    date: Datum
    amount: Bedrag
    balance: Saldo na trn
    counterparty_account: Tegenrekening IBAN/BBAN
    counterparty: Naam tegenpartij
    reference: Betalingskenmerk
    description: Omschrijving-1
    second_line: Omschrijving-2
    third_line: Omschrijving-3
    # These only tell this export from others.
    initiator: Naam initiërende partij
  encoding: cp1252
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  balance: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
  second_line: {type: text, required: false}
  third_line: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  account: text
set:
  description: trim(concat(description, ' ', second_line, ' ', third_line))
