"""`model.coefficients`: a logistic model that was fitted elsewhere."""

import json

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.supervised.config import SupervisedModel
from offkilter.supervised.encoding import Column, Encoding
from offkilter.supervised.fitted import Fitted
from offkilter.supervised.layout import Layout


def given_model(model: SupervisedModel, layout: Layout) -> tuple[Fitted, Encoding]:
    """A row that lacks one of its features gets no prediction: nothing says what to fill in."""
    terms = dict(model.coefficients or {})
    intercept = model.intercept or 0.0
    for name in list(terms):
        if name.strip("()").casefold() == "intercept" and name not in layout.features:  # as R prints it
            if model.intercept is not None:
                raise OffkilterError(f'model.coefficients: "{name}" is also given as model.intercept. Keep one.')
            intercept = terms.pop(name)
        elif name not in layout.features:
            hint = did_you_mean(name, layout.features)
            raise OffkilterError(f'model.coefficients: there is no feature "{name}".{hint}')
        elif layout.features[name] == "text":
            raise OffkilterError(
                f'model.coefficients: "{name}" is a category. Derive a column of 0 and 1 for each value that has a '
                "coefficient."
            )
    if not terms:
        raise OffkilterError("model.coefficients: needs the coefficient of at least one feature.")
    booster = json.dumps({"coefficients": [list(terms.values())], "intercepts": [intercept]})
    params = {"coefficients": terms, "intercept": intercept}
    return Fitted("logistic", params, booster), Encoding(columns=tuple(Column(name=name) for name in terms))
