name: invoices
kind: supervised
source:
  path: invoices.csv
  id: id
label: paid
