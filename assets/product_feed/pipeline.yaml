name: product_feed
description: Three suppliers' files become one catalogue, and each channel gets its own cut of it.
# Each may be a URL, such as --set products=sftp://supplier.example/out/products.csv
params:
  products: sources/products.csv
  prices: sources/prices.json
  stock: sources/stock.xml
  output: out
dead_letters: refused
steps:
  - {name: products_file, action: read, from: "{{products}}", depends: none, continue_on_error: true}
  - {name: products_rows, action: parse, format: csv, columns: {id: SKU, title: Name, description: Text, brand: Brand}}
  - name: products
    action: validate
    fields: {id: text, title: text, description: text, brand: {type: text, required: false}}

  - {name: prices_file, action: read, from: "{{prices}}", depends: none, continue_on_error: true}
  - {name: prices_rows, action: parse, format: json, records: items, columns: {id: sku, price: offer.amount}}
  - {name: prices, action: validate, fields: {id: text, price: {type: decimal, min: 0.01}}}

  - {name: stock_file, action: read, from: "{{stock}}", depends: none, continue_on_error: true}
  - {name: stock_rows, action: parse, format: xml, records: stock/item, columns: {id: "@sku", quantity: onHand}}
  - {name: stock, action: validate, fields: {id: text, quantity: integer}}

  - name: catalogue
    description: A source that is down, empty or broken keeps what it last said.
    action: merge
    depends: [products, prices, stock]
    missing: drop

  - name: types_file
    action: read
    depends: none
    files:
      types.csv: |
        keyword,product_type
        mill,Kitchen > Tools
        pan,Kitchen > Cookware
        apron,Kitchen > Linen
  - {name: types, action: parse, format: csv}
  - name: with_type
    description: The first keyword that the title holds gives the product's type.
    action: lookup
    depends: catalogue
    table: types
    match: {title: {contains: keyword}}
    take: [product_type]
    unmatched: keep
  - {name: google_rules, action: rules, rules_file: google.json}
  - name: google_file
    action: serialize
    format: google_rss
    file_name: google.xml
    columns: [id, title, description, link, image_link, availability, price, brand, product_type]
    currency: EUR
  - {name: google, action: write, to: "feed:"}

  - name: marketplace_rules
    action: rules
    depends: catalogue
    rules:
      - {name: in stock, keep: quantity != null and quantity > 0}
      - {name: commission, set: {price: price * 1.15}}
  - {name: marketplace_file, action: serialize, format: csv, file_name: marketplace.csv, columns: [id, title, price, quantity]}
  - {name: marketplace, action: write, to: "{{output}}"}

  - name: shop_rules
    action: rules
    depends: catalogue
    rules:
      - {name: not Outlet, drop: brand == 'Outlet'}
  - {name: shop_file, action: serialize, format: json, file_name: shop.json}
  - {name: shop, action: write, to: "{{output}}"}
