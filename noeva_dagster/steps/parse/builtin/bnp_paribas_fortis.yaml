description: BNP Paribas Fortis, current accounts, in Dutch (Belgium).
sources:
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
  - https://github.com/Nick-DT/ofxstatement-be-bnp/blob/HEAD/src/ofxstatement/plugins/bnp.py
parse:
  format: csv
  columns:
    date: Uitvoeringsdatum
    amount: Bedrag
    currency: Valuta rekening
    account: Rekeningnummer
    counterparty_account: Tegenpartij
    counterparty: Naam van de tegenpartij
    reference: Mededeling
    description: Details
    status: Status
    # These only tell this export from others.
    refusal: Reden van weigering
  skip: [{column: status, matches: ^Geweigerd$}]
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: decimal  # the decimal mark varies
  currency: text
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
  account: text
  status: {type: text, one_of: [Geaccepteerd]}
set:
  status: "'booked'"
