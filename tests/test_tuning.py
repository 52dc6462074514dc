import numpy as np

from offkilter import tuning


def test_candidates_keep_only_the_largest_number_of_trees():
    grid = {"n_estimators": [50, 200], "num_leaves": [4, 8]}
    assert tuning.candidates(grid) == [{"n_estimators": 200, "num_leaves": 4}, {"n_estimators": 200, "num_leaves": 8}]


def test_halving_finds_the_candidate_that_a_full_search_finds():
    random = np.random.default_rng(0)
    features = random.normal(size=(1500, 3))
    target = features[:, 0] * features[:, 1] + random.normal(0, 0.3, 1500)
    folds = [(np.arange(end), np.arange(end, end + 300)) for end in (1200, 900, 600)]
    candidates = tuning.candidates({"num_leaves": [2, 16], "min_child_samples": [5, 250, 500], "n_estimators": [80]})

    def full_loss(params):
        boosters = [tuning.fit(tuning.binned(features[fit], target[fit]), params) for fit, _ in folds]
        return sum(
            np.mean((booster.predict(features[rows]) - target[rows]) ** 2)
            for booster, (_, rows) in zip(boosters, folds, strict=True)
        )

    trials = tuning.search_lightgbm(
        tuning.binned(features, target), folds, candidates, {"objective": "l2", "metric": "l2"}
    )
    assert trials[0].candidate == min(candidates, key=full_loss)
    assert [len(trial.scores) for trial in trials] == [2, 2, 1, 1, 1, 1]


def test_without_halving_every_candidate_meets_every_fold_until_one_is_conclusive():
    def judge(candidate, fold):
        score = tuning.FoldScore(loss=candidate["x"], trees=10 * fold, merit=candidate["x"] % 2, conclusive=fold == 2)
        return score if candidate["x"] else None

    trials = tuning.search([{"x": x} for x in (0, 2, 3, 1)], [1, 2, 3], judge, halving=False)
    assert [(trial.candidate["x"], trial.trees) for trial in trials] == [(1, 15), (3, 15), (2, 15), (0, None)]
