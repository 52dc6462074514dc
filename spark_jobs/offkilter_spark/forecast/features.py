"""features: bring `history` up to date, and decide the run's origins."""

from pyspark.sql import SparkSession

from offkilter.forecast.origins import plan_origins
from offkilter.run.attempt import Attempt
from offkilter.store.manifest import Output
from offkilter_spark.series import features


def run(attempt: Attempt, spark: SparkSession) -> Output:
    return features.run(attempt, spark, plan_origins)
