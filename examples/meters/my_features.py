"""A feature of your own. It gets one meter's values in time order, and `hours` or `times` if it names them."""


def lunch_ratio(values, hours):
    return values[(hours >= 12) & (hours < 14)].mean() / values.mean() if values.any() else None
