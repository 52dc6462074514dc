# Which open invoices will be paid late? A model for each account, and a pooled one for the small accounts.
#   python examples/invoices/make_data.py
#   offkilter run examples/invoices/invoices.yaml
#   offkilter export examples/invoices/invoices.yaml models
name: invoices
kind: supervised
source:
  path: data
  customer: account
  time: issued
  id: invoice
label: paid_late
model:
  per_customer: true
