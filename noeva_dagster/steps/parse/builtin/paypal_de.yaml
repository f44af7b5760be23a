description: >-
  PayPal's activity download in German, with the column Auswirkung auf Guthaben. Amounts are net of fees. Every row
  that moves the balance is booked, even if PayPal calls it pending.
sources:
  - https://developer.paypal.com/api/nvp-soap/paypal-payments-standard/admin/download-history
  - https://github.com/nicolettas-muggelbude/RechnungsPilot/blob/HEAD/vorlagen/bank-csv/paypal.csv
parse:
  format: csv
  columns:
    date: Datum
    counterparty: Name
    description: Typ
    currency: Währung
    amount: Netto
    id: Transaktionscode
    balance: Guthaben
    status: Auswirkung auf Guthaben
  skip: [{column: status, matches: ^Memo$}]  # such as an authorisation, which moves no money
fields:
  date: {type: date, format: "%d.%m.%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  balance: {type: decimal, decimal_mark: ",", thousands_mark: ".", required: false}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  status: {type: text, one_of: [Soll, Haben]}
set:
  account: concat('PayPal ', currency)  # each currency has its own balance
  description: trim(concat(description, ' ', counterparty))
  status: "'booked'"
