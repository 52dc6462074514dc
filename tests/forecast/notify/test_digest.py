from offkilter.cli.running import print_summary
from tests.forecast.review.stores import LAST_ORIGIN, demand_pipeline, publish_forecasts
from tests.notify.runs import finished_run, notify


def run_of(folder, **said):
    pipeline = demand_pipeline(folder, notify=[{"connection": "mail"}, {"connection": "chat", "all_clear": True}])
    publish_forecasts(pipeline, ["a", "b"], origins=2, history=10)
    return finished_run(pipeline, day=LAST_ORIGIN, summary=["Forecast 2 customers."], **said)


def test_a_routine_run_tells_only_a_route_that_wants_an_all_clear_and_only_once(tmp_path):
    plan = run_of(tmp_path)
    assert {name: message.closing for name, message in notify(plan).items()} == {"chat": ["Forecast 2 customers."]}
    assert notify(plan) == {}


def test_a_notice_goes_to_every_route_once(tmp_path):
    plan = run_of(tmp_path, notices=["The promotions end before the horizon does."])
    assert [message.subject for message in notify(plan).values()] == ["demand: 1 notice"] * 2
    assert notify(plan) == {}


def test_the_terminal_has_the_total_of_each_metric_that_adds_up(tmp_path, capsys):
    print_summary(run_of(tmp_path))
    assert capsys.readouterr().err == "Forecast 2 customers.\nsales: 2,310 expected in all.\n"
