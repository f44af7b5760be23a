description: ING, current accounts, in Dutch with semicolons (Netherlands).
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/IngParser.java
  - https://github.com/gpaulissen/ofxstatement-dutch/blob/HEAD/tests/samples/ing_ok_Mutatiesoort_Extra.csv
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
    balance: Saldo na mutatie
  delimiter: ";"
  constants: {currency: EUR}
fields:
  date: {type: date, format: "%Y%m%d"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: ".", sign: side, signs: {Af: -1, Bij: 1}}
  balance: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  account: text
set:
  description: trim(concat(counterparty, ' ', description))
