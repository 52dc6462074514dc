"""features: bring `history` and the covariates up to date, and decide which days the run scores."""

from collections.abc import Callable, Collection

from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt
from offkilter.run.plan import Plan
from offkilter.series.completeness import Completeness
from offkilter.series.config import SeriesPipeline
from offkilter.series.scoring_plan import ScoringPlan, plan_scoring
from offkilter.store.manifest import Output
from offkilter_spark.series.covariates import notices_of_lacking, with_covariates
from offkilter_spark.series.history import update_history

Planner = Callable[[Plan, Completeness, Collection[str]], ScoringPlan]


def run(attempt: Attempt, spark: SparkSession, planner: Planner = plan_scoring) -> Output:
    plan, (output, zones) = attempt.plan, update_history(attempt, spark)
    assert isinstance(plan.pipeline, SeriesPipeline)
    output = with_covariates(attempt, spark, output)
    view = attempt.view.apply(output)
    completeness = Completeness(plan.pipeline, plan.store, view, plan.listed)
    try:
        days = planner(plan, completeness, zones)
    except OffkilterError as error:
        error.args = (" ".join([str(error), *output.notices]),)
        raise
    notices = (*output.notices, *days.notices, *notices_of_lacking(attempt, spark, view, days))
    update: dict = {"day": days.day, "news": days.news, "repaired": tuple(days.repaired)}
    update |= {"facts": {"agenda": days.model_dump(mode="json")}, "notices": notices}
    return output.model_copy(update=update)
