"""Which pipelines a user may see and edit, and whether a write comes from our own page."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.models.dag import DagModel, DagTag
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from fastapi import HTTPException, Request
from pydantic import TypeAdapter
from sqlalchemy import select

from offkilter.config import AnyPipeline, Pipeline, load_pipeline
from offkilter.errors import OffkilterError
from offkilter.review.pages import NotFound, Pages, pages_of
from offkilter_airflow.clusters.base import connected
from offkilter_airflow.review.link import airflow_url

_TAG, _FIRST_TASK = "offkilter", "check_source"


def readable_pipelines(user: BaseUser) -> list[str]:
    with create_session() as session:
        has_file = DagModel.is_stale.is_(False) | DagModel.has_import_errors.is_(True)
        tagged = select(DagModel.dag_id).join(DagTag).where(DagTag.name == _TAG, has_file)
        return sorted(
            set(session.scalars(tagged)) & get_auth_manager().get_authorized_dag_ids(user=user, session=session)
        )


def may_edit(user: BaseUser, dag_id: str) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return get_auth_manager().is_authorized_dag(method="PUT", details=details, user=user)


@contextmanager
def open_pages(dag_id: str, root: str, **fields: Any) -> Iterator[Pages]:
    """The pipeline file is the one that the DAG was built from. No part of a request names a path."""
    dag = SerializedDagModel.get_dag(dag_id)
    task: Any = dag.task_dict.get(_FIRST_TASK) if dag else None
    pipeline, problem = None, ""
    if file := getattr(task, "pipeline_file", None):
        try:
            pipeline = load_pipeline(file)
        except OffkilterError as error:
            if not task.doc_json:
                raise
            pipeline, problem = TypeAdapter[Pipeline](AnyPipeline).validate_json(task.doc_json), str(error)
    # A file that has been given another name describes another DAG's results, which this user may have no right to.
    if pipeline is None or pipeline.name != dag_id:
        raise NotFound(f'Airflow has no offkilter pipeline called "{dag_id}".')
    with connected(pipeline):
        yield pages_of(pipeline, root, file_error=problem, **fields)


def refuse_cross_site(request: Request) -> None:
    """The login is a cookie, which a browser would also attach to a request that another site makes it send.

    No form can set a header. A script can only where CORS allows it, so what the browser says of the origin counts too.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        own = site == "same-origin"
    elif origin := headers.get("origin"):  # all that browsers send over plain HTTP
        own = urlsplit(origin).netloc in {headers.get("host"), urlsplit(airflow_url()).netloc}
    else:
        own = True
    if not own or headers.get("x-requested-with") != "offkilter":
        raise HTTPException(403, "Verdicts are taken only from this site, with the header X-Requested-With: offkilter.")
