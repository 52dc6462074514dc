name: orders
kind: anomaly
source:
  path: data
  customer: account
  time: at
  columns:
    large: amount > 25
metrics:
  orders: count(*)
  spend: sum(amount)
dimensions:
- large
