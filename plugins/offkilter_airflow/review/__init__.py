"""The review page inside Airflow. Only its link is imported here, since DAG files import this."""

from offkilter_airflow.review.link import ReviewLink

__all__ = ["ReviewLink"]
