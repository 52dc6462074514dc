# What will each shop sell in the next four weeks? It knows the promotions that are planned, and the holidays.
#   python examples/demand/make_data.py
#   offkilter run examples/demand/demand.yaml
#   offkilter report examples/demand/demand.yaml
name: demand
kind: forecast
source:
  path: data/sales
  customer: shop
  time: date
  timezone: America/Chicago
every: 1d
metrics:
  units: sum(units)
horizon: 28d
covariates:
  - {path: data/promotions.csv, customer: shop, time: date, columns: [promotion]}
calendar:
  holidays: US
