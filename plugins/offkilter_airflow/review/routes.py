"""The review page's routes. Airflow leaves a plugin's routes open, so each router here demands a permission."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Annotated
from urllib.parse import urlencode

from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field
from starlette.exceptions import HTTPException

from offkilter.anomaly.incidents.verdicts import VerdictChanged, record_verdict, undo_verdict
from offkilter.errors import OffkilterError
from offkilter.review.incidents import Filter
from offkilter.review.links import Links
from offkilter.review.pages import NotFound, Pages, notice_page
from offkilter.review.templating import content_policy
from offkilter.store import Store
from offkilter_airflow.review.access import may_judge, readable_pipelines, refuse_cross_site, results_of
from offkilter_airflow.review.link import PREFIX, airflow_path
from offkilter_airflow.review.run_states import run_states

_HEADERS = {
    # Airflow shows the page in a frame. No other site may, or it could get its buttons clicked.
    "Content-Security-Policy": f"{content_policy()}; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_Day = Annotated[date, Field(ge=date(1900, 1, 1), le=date(9000, 1, 1))]

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])
reading = APIRouter(prefix="/{dag_id}", dependencies=[Depends(requires_access_dag("GET"))])
judging = APIRouter(prefix="/{dag_id}", dependencies=[Depends(requires_access_dag("PUT")), Depends(refuse_cross_site)])


class IncidentQuery(BaseModel):
    day: Annotated[_Day | None, BeforeValidator(lambda given: given or None)] = None  # a form sends a blank date too
    days: int = Field(1, ge=1, le=36_600)
    customer: str = ""
    kind: str = ""
    verdict: str = ""
    as_of: AwareDatetime | None = None
    page: int = 1

    @property
    def filter(self) -> Filter:
        return Filter(self.day, self.days, self.customer.strip(), self.kind, self.verdict, self.as_of)


class Judgement(BaseModel):
    verdict: str
    until: _Day | None = None


def _address(dag_id: str) -> str:
    return f"{airflow_path()}{PREFIX}/{dag_id}/"


@contextmanager
def _pages(dag_id: str, user: BaseUser) -> Iterator[Pages]:
    pipelines = [(name, _address(name)) for name in readable_pipelines(user)]
    can_judge = may_judge(user, dag_id)
    with results_of(dag_id) as results:
        yield Pages(results, Links(_address(dag_id)), can_judge, pipelines, run_states=partial(run_states, dag_id))


def _html(page: str, status: int = 200) -> Response:
    return HTMLResponse(page, status, _HEADERS)


@app.get("/")
def home(user: GetUserDep) -> Response:
    names = readable_pipelines(user)
    if len(names) == 1:
        return RedirectResponse(_address(names[0]))
    if names:
        return _html(notice_page("Pipelines", "Choose one to review.", [(name, _address(name)) for name in names]))
    hint = "Airflow has no offkilter DAG that you may read. To make one from a data file, run: offkilter init DATA"
    return _html(notice_page("No pipelines yet", hint))


@reading.get("/")
def incidents(dag_id: str, user: GetUserDep, query: Annotated[IncidentQuery, Query()]) -> Response:
    with _pages(dag_id, user) as pages:
        return _html(pages.incidents(query.filter, query.page))


@reading.get("/incidents.csv")
def incidents_csv(dag_id: str, user: GetUserDep, query: Annotated[IncidentQuery, Query()]) -> Response:
    with _pages(dag_id, user) as pages:
        saved_as = {"Content-Disposition": f'attachment; filename="{dag_id}-incidents.csv"'}
        return Response(pages.incidents_csv(query.filter), headers=_HEADERS | saved_as, media_type="text/csv")


@reading.get("/incidents/{incident}")
def incident(dag_id: str, incident: str, user: GetUserDep, day: _Day | None = None) -> Response:
    with _pages(dag_id, user) as pages:
        return _html(pages.incident(incident, day))


@reading.get("/customers")
def customers(
    dag_id: str, user: GetUserDep, customer: str = "", status: str = "", page: int = 1, day: _Day | None = None
) -> Response:
    with _pages(dag_id, user) as pages:
        return _html(pages.customers(customer.strip(), status, page, day))


@reading.get("/customer")
def customer(dag_id: str, user: GetUserDep, id: str = "") -> Response:
    with _pages(dag_id, user) as pages:
        return _html(pages.customer(id))


@reading.get("/health")
def health(dag_id: str, user: GetUserDep) -> Response:
    with _pages(dag_id, user) as pages:
        return _html(pages.health())


@judging.post("/incidents/{incident}/verdict")
def judge(dag_id: str, incident: str, judgement: Judgement, user: GetUserDep, replaces: str | None = None) -> Response:
    write = partial(record_verdict, **judgement.model_dump(), user=user.get_name(), replaces=replaces)
    return _write(dag_id, incident, write)


@judging.delete("/incidents/{incident}/verdict")
def undo(dag_id: str, incident: str, user: GetUserDep, replaces: str | None = None) -> Response:
    return _write(dag_id, incident, partial(undo_verdict, user=user.get_name(), replaces=replaces))


def _write(dag_id: str, incident: str, write: Callable[[Store, str], object]) -> Response:
    """Answers with the verdict that stands afterwards, also if it is someone else's."""
    with results_of(dag_id) as results:
        pages = Pages(results, Links(_address(dag_id)), can_judge=True)
        try:
            write(results.store, incident)
        except VerdictChanged as refusal:
            return _html(pages.verdict(incident, str(refusal)), 409)
        return _html(pages.verdict(incident))


app.include_router(reading)
app.include_router(judging)


def _refusal(request: Request, status: int, title: str, text: str) -> Response:
    # The page's script shows what a write is answered with.
    if request.method != "GET":
        return PlainTextResponse(text, status, _HEADERS)
    return _html(notice_page(title, text, [("Back to the review", f"{airflow_path()}{PREFIX}/")]), status)


@app.exception_handler(HTTPException)
def refused(request: Request, error: HTTPException) -> Response:
    status = error.status_code
    # Airflow answers 403 to a token that it can't verify, such as one from before its key changed.
    if status == 401 or error.detail == "Invalid JWT token":
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            back = urlencode({"next": request.url.path + (f"?{request.url.query}" if request.url.query else "")})
            return RedirectResponse(f"{airflow_path()}/api/v2/auth/login?{back}")
        return _refusal(request, status, "Not logged in", "Log in to Airflow, then try again.")
    if error.detail == "Forbidden":
        return _refusal(
            request, status, "Not allowed", "It takes read access to the DAG to see this, and edit access to judge."
        )
    return _refusal(request, status, "Nothing here", error.detail)


@app.exception_handler(RequestValidationError)
def not_understood(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    return _refusal(request, 400, "Not understood", f"{problem['loc'][-1]}: {problem['msg']}.")


@app.exception_handler(OffkilterError)
def failed(request: Request, error: OffkilterError) -> Response:
    if isinstance(error, NotFound):
        return _refusal(request, 404, "Not found", str(error))
    return _refusal(request, 500 if request.method == "GET" else 400, "The results can not be read", str(error))
