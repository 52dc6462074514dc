"""features: bring `history` up to date, and decide which days the run scores."""

from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt
from offkilter.series.completeness import Completeness
from offkilter.series.config import SeriesPipeline
from offkilter.series.scoring_plan import plan_scoring
from offkilter.store.manifest import Output
from offkilter_spark.series.history import update_history


def run(attempt: Attempt, spark: SparkSession) -> Output:
    plan, (output, zones) = attempt.plan, update_history(attempt, spark)
    assert isinstance(plan.pipeline, SeriesPipeline)
    completeness = Completeness(plan.pipeline, plan.store, attempt.view.apply(output), plan.listed)
    try:
        days = plan_scoring(plan, completeness, zones)
    except OffkilterError as error:
        raise OffkilterError(" ".join([str(error), *output.notices])) from None
    update: dict = {"day": days.day, "news": days.news, "repaired": tuple(days.repaired)}
    update |= {"facts": {"agenda": days.model_dump(mode="json")}, "notices": output.notices + days.notices}
    return output.model_copy(update=update)
