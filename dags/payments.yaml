# The demo's pipeline, on the Spark cluster of docker-compose.yml, which also writes the sample orders.
name: payments
kind: anomaly
source:
  path: data/payments
  customer: account
  time: paid_at
  timezone: America/Chicago
metrics:
  orders: count(*)
  spend: sum(amount)
dimensions: [product, country]
schedule: null  # the sample ends on 2025-06-17, so trigger it with that date
cluster:
  master: spark://spark-master:7077
