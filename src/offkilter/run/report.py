"""What a run has to say for itself."""

from dataclasses import dataclass
from datetime import date

from offkilter.run.agenda import Agenda
from offkilter.run.attempt import finished_stages
from offkilter.run.plan import Plan


@dataclass(frozen=True)
class RunReport:
    days: list[date]  # scored for the first time or on request
    repaired: list[date]  # scored again, after their data changed
    summary: list[str]
    notices: list[str]
    day: date | None  # that the run was for


def run_report(plan: Plan) -> RunReport:
    outputs = [marker.output for marker in finished_stages(plan).values()]
    agendas = [Agenda.model_validate(output.facts["agenda"]) for output in outputs if "agenda" in output.facts]
    return RunReport(
        days=[day for agenda in agendas for day in agenda.news],
        repaired=[day for agenda in agendas for day in agenda.repaired],
        summary=[sentence for output in outputs for sentence in output.summary],
        notices=[sentence for output in outputs for sentence in output.notices],
        day=plan.day,
    )
