name: month_end
description: Four banks' statements, proved against their balances, become one book and its monthly totals.
params: {inbox: inbox, output: out}
dead_letters: refused

steps:
  - {name: categories_file, action: read, from: categories.csv}
  - {name: categories, action: parse, format: csv}

  - {name: downloads, action: read, from: "{{inbox}}", only_new: true, depends: none}
  - name: movements
    description: Each file is read by the layout that it fits.
    action: parse
    layouts: layouts
  - name: proved
    description: A statement that does not add up is held whole.
    action: reconcile
  - name: book
    description: Every movement once, however the downloads overlap.
    action: accumulate
  - name: categorised
    action: lookup
    table: categories
    match: {description: {contains: keyword}}
    take: [category]
    unmatched: keep
  - name: labelled
    action: rules
    rules:
      - set:
          month: format_date(date, '%Y-%m')
          category: coalesce(category, 'Other')
  - {name: in_order, action: sort, by: [account, date], max_records: 1000000}

  - name: account_files
    action: serialize
    format: csv
    columns: [date, amount, currency, description, category]
    group_by: account
    file_name: "{{account}}.csv"
  - {name: accounts, action: write, to: "{{output}}/accounts"}

  - name: totals
    action: aggregate
    depends: labelled
    by: [month, currency, category]
    fields: {total: {sum: amount}, movements: count}
  - {name: by_month, action: sort, by: [month, currency, category], max_records: 1000000}
  - name: workbook
    action: serialize
    format: xlsx
    columns: {Month: month, Currency: currency, Category: category, Total: total, Movements: movements}
    file_name: monthly-totals.xlsx
  - {name: report, action: write, to: "{{output}}"}
