"""What a run has to say for itself."""

from dataclasses import dataclass
from datetime import date

from offkilter.run.attempt import finished_stages
from offkilter.run.plan import Plan


@dataclass(frozen=True)
class RunReport:
    days: list[date]  # scored for the first time or on request, as opposed to repaired
    summary: list[str]
    notices: list[str]


def run_report(plan: Plan) -> RunReport:
    outputs = [marker.output for marker in finished_stages(plan).values()]
    news = [day for output in outputs for day in output.facts.get("agenda", {}).get("news", [])]
    return RunReport(
        days=[date.fromisoformat(day) for day in news],
        summary=[sentence for output in outputs for sentence in output.summary],
        notices=[sentence for output in outputs for sentence in output.notices],
    )
