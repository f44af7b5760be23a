description: Discover, credit cards (United States).
sources:
  - https://github.com/redstreet/beancount_reds_importers/blob/HEAD/beancount_reds_importers/importers/discover/__init__.py
  - https://github.com/dumbbillyhardy/beancount-importers/blob/HEAD/importers/discover.py
parse:
  format: csv
  columns:
    date: Post Date
    description: Description
    amount: Amount
    # These only tell this export from others.
    purchased: Trans. Date
    category: Category
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
set:
  amount: 0 - amount  # purchases are positive in the file
