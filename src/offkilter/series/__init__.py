"""Each customer's metrics, bucket by bucket: what all kinds of pipeline that model time series share."""
