import numpy as np
from scipy import sparse

from offkilter.supervised.evaluation.leaks import find_leaks
from offkilter.supervised.features.encoding import ColumnEncoding, Encoding
from offkilter.supervised.features.target import Target


def leaking(labels, task="binary", categorical=(), **features):
    columns = tuple(ColumnEncoding(name=name, categories=() if name in categorical else None) for name in features)
    matrix = np.column_stack(list(features.values())).astype(np.float32)
    return {
        leak.feature
        for leak in find_leaks(matrix, labels + 0.0, Target(name="y", task=task), Encoding(columns=columns))
    }


def test_every_disguise_of_a_rare_label_is_found_and_strong_features_are_not():
    random = np.random.default_rng(0)
    y = np.arange(5000) < 60
    noise = random.normal(size=len(y))
    leaks = {
        "copy": y,
        "inverse": ~y,
        "blurred": y + noise / 50,
        "only_then": np.where(y, noise, np.nan),
        "never_then": np.where(y, np.nan, noise),
        "refund": y * np.exp(noise),
        "status": np.where(y, random.choice([3, 11, 17], len(y)), random.choice([0, 4, 10, 12, 16, 19], len(y))),
    }
    honest = {
        "strong": 3 * y + noise,
        "constant": noise * 0,
        "empty": noise * np.nan,
        "serial": random.permutation(len(y)),
    }
    assert leaking(y, categorical=["status", "serial"], **leaks, **honest) == set(leaks)


def test_a_feature_must_give_away_all_of_several_classes():
    y = np.arange(300) % 3
    assert leaking(y, "multiclass", recoded=np.array([7, 2, 5])[y], one_class=y == 0) == {"recoded"}


def test_an_amount_in_another_unit_is_found():
    y, noise = np.random.default_rng(1).lognormal(size=(2, 500))
    assert leaking(y, "regression", cents=y * 100, log=-np.log(y), last_month=y * noise**0.1) == {"cents", "log"}


def test_a_few_rows_that_separate_by_chance_are_no_leak():
    assert leaking(np.arange(40) < 4, size=np.arange(40)) == set()


def test_a_sparse_column_is_named_by_its_index():
    y = np.arange(200) % 2
    matrix = sparse.csr_matrix(np.column_stack([y * 0, np.ones(200), y, np.arange(200) % 3]))
    (leak,) = find_leaks(matrix, y + 0.0, Target(name="y", task="binary"), Encoding(sparse_width=4))
    assert leak.feature == "2"
