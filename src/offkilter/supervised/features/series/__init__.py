"""`features.series`: a row of features for each customer, from its readings."""
