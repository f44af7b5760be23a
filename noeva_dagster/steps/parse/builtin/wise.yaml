description: Wise, balance statements. The amounts already include the fees, or the fees have rows of their own.
sources:
  - https://github.com/Evernight/beancount-importers/blob/HEAD/src/beancount_importers/import_wise.py
  - https://github.com/BananaAccounting/Universal/blob/HEAD/extensions/import/wise/test/testcases/ch.banana.wise.transactions.business.fee.separate1_20230105.csv
parse:
  format: csv
  columns:
    id: TransferWise ID
    date: Date
    amount: Amount
    currency: Currency
    description: Description
    reference: Payment Reference
    balance: Running Balance
    payer: Payer Name
    counterparty: Payee Name
    counterparty_account: Payee Account Number
fields:
  date: {type: date, format: "%d-%m-%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  currency: text
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  payer: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
set:
  account: concat('Wise ', currency)  # each currency has its own balance
  counterparty: if(amount < 0, counterparty, payer)
