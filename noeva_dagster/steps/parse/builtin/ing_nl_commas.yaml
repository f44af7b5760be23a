description: ING, current accounts, in Dutch with commas, which has no balances (Netherlands).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/IngParser.java
  - https://github.com/DanielHaitink/YNABGoingDutch/blob/HEAD/banks.json
parse:
  format: csv
  columns:
    date: Datum
    counterparty: Naam / Omschrijving
    account: Rekening
    counterparty_account: Tegenrekening
    side: Af Bij
    amount: Bedrag (EUR)
    description: Mededelingen
  delimiter: ","
  constants: {currency: EUR}
fields:
  date: {type: date, format: "%Y%m%d"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: ".", sign: side, signs: {Af: -1, Bij: 1}}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  account: text
set:
  description: trim(concat(counterparty, ' ', description))
