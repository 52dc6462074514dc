"""Puts the review page in Airflow's API server and navigation, and makes the daily timetable known."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from offkilter.review.assets import ICON
from offkilter_airflow.review.link import PREFIX, airflow_path
from offkilter_airflow.timetable import DayBeforeTimetable


async def review_app(scope: Any, receive: Any, send: Any) -> None:
    # Every Airflow process loads plugins, and only the API server should pay for importing the pages.
    from offkilter_airflow.review.routes import app

    await app(scope, receive, send)


class OffkilterPlugin(AirflowPlugin):
    name = "offkilter"
    timetables = [DayBeforeTimetable]  # noqa: RUF012
    fastapi_apps = [{"app": review_app, "url_prefix": PREFIX, "name": "offkilter review"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Incidents",
            "href": f"{airflow_path()}{PREFIX}/",
            "destination": "nav",
            "url_route": "offkilter",
            "icon": ICON,
        }
    ]
