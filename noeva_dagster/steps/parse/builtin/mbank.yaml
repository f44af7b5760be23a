description: mBank, account statements (Poland).
sources:
  - https://github.com/yay6/ofxstatement-polish/blob/HEAD/src/ofxstatement/plugins/mbank_pl.py
  - https://github.com/beancount-importers/beancount-mbank-importer/blob/HEAD/importer.py
parse:
  format: csv
  columns:
    date: "#Data księgowania"
    description: "#Opis operacji"
    reference: "#Tytuł"
    counterparty: "#Nadawca/Odbiorca"
    counterparty_account: "#Numer konta"
    amount: "#Kwota"
    balance: "#Saldo po operacji"
  encoding: cp1250
  skip:
    - {line: "#Saldo (początkowe|końcowe);"}
    - {line: ^Niniejszy dokument}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  balance: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
set:
  description: trim(concat(description, ' ', reference))
  counterparty_account: extract(counterparty_account, '[0-9A-Z]+')  # it comes in apostrophes
