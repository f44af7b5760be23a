description: The Volksbanken, Raiffeisenbanken and GLS Bank (Germany).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/GlsParser2022.java
  - https://github.com/nicolettas-muggelbude/RechnungsPilot/blob/HEAD/vorlagen/bank-csv/vr-teilhaberbank.csv
parse:
  format: csv
  columns:
    account: IBAN Auftragskonto
    date: Buchungstag
    counterparty: Name Zahlungsbeteiligter
    counterparty_account: IBAN Zahlungsbeteiligter
    description: Verwendungszweck
    amount: Betrag
    currency: Waehrung
    balance: Saldo nach Buchung
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  balance: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  account: text
set:
  description: coalesce(description, counterparty)
