"""Where the review page is, and the button that leads there from a task."""

from urllib.parse import urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink, conf
from airflow.sdk.types import TaskInstanceKey

PREFIX = "/offkilter"


def airflow_url() -> str:
    """For messages, which are read outside Airflow. The fallback is the one that Airflow's own emails use."""
    given = conf.get("api", "base_url", fallback="")
    local = f"http://localhost:{conf.get('api', 'port')}{airflow_path()}"
    return given.rstrip("/") if urlsplit(given).netloc else local


def airflow_path() -> str:
    """Empty, unless Airflow is served below a path."""
    return urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")


class ReviewLink(BaseOperatorLink):
    name = "Review"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        """Airflow asks the task that has just run, and keeps the answer."""
        days = getattr(operator, "days", None)
        query = f"?day={max(days)}&days={(max(days) - min(days)).days + 1}" if days else ""
        return f"{airflow_path()}{PREFIX}/{ti_key.dag_id}/{query}"
