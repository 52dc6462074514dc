# Business or residential? It learns from the meters whose type is known, and classifies all of them.
#   python examples/meters/make_data.py
#   offkilter run examples/meters/meters.yaml
#   offkilter export examples/meters/meters.yaml predictions
name: meters
kind: supervised
source:
  path: data/readings
  customer: meter
  time: read_at
  timezone: Europe/Rome
features:
  sql: |
    SELECT meter, avg(flow) FILTER (WHERE weekday(read_at) = 6) AS sunday_flow
    FROM source
    GROUP BY meter
  series:
    flow: [num_peaks, off_hours_max, max, off_hours_share, weekend_ratio, "my_features:lunch_ratio"]
label: {column: type, path: data/known_types.csv, positive: business}
