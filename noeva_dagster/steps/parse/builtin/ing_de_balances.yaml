description: ING, current and savings accounts, exported with the balance after each row (Germany).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/IngDiBaParser.java
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Buchung
    counterparty: Auftraggeber/Empfänger
    description: Verwendungszweck
    amount: Betrag
    balance: Saldo
  encoding: cp1252
  preamble: {account: '^IBAN;([^;]+)'}
  constants: {currency: EUR}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  balance: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  account: text
set:
  account: replace(account, ' ', '')
  description: coalesce(description, counterparty)
