description: DKB, current and savings accounts (Germany).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/DkbParser2024.java
  - https://github.com/nicolettas-muggelbude/RechnungsPilot/blob/HEAD/vorlagen/bank-csv/dkb.csv
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Buchungsdatum
    status: Status
    payer: Zahlungspflichtige*r
    counterparty: Zahlungsempfänger*in
    description: Verwendungszweck
    counterparty_account: IBAN
    amount: Betrag (€)
    reference: Kundenreferenz
  preamble: {account: '^[^;,]*[;,]"?(DE\d{20})"?[;,]*$'}
  constants: {currency: EUR}
fields:
  date: {type: date, format: "%d.%m.%y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: ".", currency: €}
  description: {type: text, required: false}
  payer: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
  status: {type: text, one_of: [Gebucht, Vorgemerkt]}
set:
  counterparty: if(amount < 0, counterparty, payer)
  status: if(status == 'Vorgemerkt', 'pending', 'booked')
  description: coalesce(description, if(amount < 0, counterparty, payer))
