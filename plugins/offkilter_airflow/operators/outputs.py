"""outputs: bring the copies of the published tables up to date."""

from airflow.sdk import Context

from offkilter_airflow.operators.base import RunOperator
from offkilter_airflow.triggers import TriggerPayload


class OutputsOperator(RunOperator):
    def work(self, context: Context, event: TriggerPayload | None = None) -> None:
        from offkilter.outputs import write_outputs

        for sentence in write_outputs(self.pipeline):
            self.log.info("%s", sentence)
