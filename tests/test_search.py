import numpy as np

from offkilter import search


def test_candidates_keep_only_the_largest_number_of_trees():
    grid = {"n_estimators": [50, 200], "num_leaves": [4, 8]}
    assert search.candidates(grid) == [{"n_estimators": 200, "num_leaves": 4}, {"n_estimators": 200, "num_leaves": 8}]


def test_the_race_finds_the_candidate_that_a_full_search_finds():
    random = np.random.default_rng(0)
    features = random.normal(size=(1500, 3))
    target = features[:, 0] * features[:, 1] + random.normal(0, 0.3, 1500)
    folds = [(np.arange(end), np.arange(end, end + 300)) for end in (1200, 900, 600)]
    entrants = search.candidates({"num_leaves": [2, 16], "min_child_samples": [5, 250, 500], "n_estimators": [80]})

    def full_loss(params):
        boosters = [search.fit(search.binned(features[fit], target[fit]), params) for fit, _ in folds]
        return sum(
            np.mean((booster.predict(features[rows]) - target[rows]) ** 2)
            for booster, (_, rows) in zip(boosters, folds, strict=True)
        )

    trials = search.race(search.binned(features, target), folds, entrants, {"objective": "l2", "metric": "l2"})
    assert trials[0].candidate == min(entrants, key=full_loss)
    assert [len(trial.losses) for trial in trials] == [2, 2, 1, 1, 1, 1]
