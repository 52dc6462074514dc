# Which clicks are fraud? One model over all rows, judged on the latest 30% of them.
#   python examples/clicks/make_data.py
#   offkilter run examples/clicks/clicks.yaml
#   offkilter export examples/clicks/clicks.yaml evaluation
name: clicks
kind: supervised
source:
  path: data
  id: click_id
  time: clicked_at
  columns:
    hour: hour(clicked_at)
features:
  categorical: [publisher]
  exclude: [refunded_at]  # only fraud is refunded. Without this line the run stops, and says so.
label: is_fraud
model:
  type: xgboost
  grid:
    max_depth: [3, 6]
    min_child_weight: [1, 10]
