description: The Sparkassen, in the format CSV-MT940 (Germany).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/SparkasseParser.java
  - https://github.com/reubano/csv2ofx/blob/HEAD/data/test/sparkasse.csv
  - https://github.com/nicolettas-muggelbude/RechnungsFee/issues/3
parse:
  format: csv
  columns:
    account: Auftragskonto
    date: Buchungstag
    description: Verwendungszweck
    counterparty: Beguenstigter/Zahlungspflichtiger
    counterparty_account: Kontonummer
    amount: Betrag
    currency: Waehrung
    status: Info
  encoding: cp1252
# The patterns refuse a row of a copy that was saved again as UTF-8, whose accents would be garbled.
fields:
  date: {type: date, format: "%d.%m.%y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  description: {type: text, required: false, pattern: '(?:[^Ã]|Ã[A-Z ]|Ã$)*'}
  counterparty: {type: text, required: false, pattern: '(?:[^Ã]|Ã[A-Z ]|Ã$)*'}
  counterparty_account: {type: text, required: false}
  account: text
  status: {type: text, one_of: [Umsatz gebucht, Umsatz vorgemerkt]}
set:
  status: if(status == 'Umsatz vorgemerkt', 'pending', 'booked')
  description: coalesce(description, counterparty)
