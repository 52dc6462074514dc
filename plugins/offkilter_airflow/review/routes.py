"""Serves whatever pages a pipeline has. Airflow leaves a plugin's routes open, so each here demands a permission."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlencode

from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from fastapi import Body, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from pydantic import ValidationError, create_model
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from offkilter.errors import OffkilterError
from offkilter.review.assets import CONTENT_POLICY
from offkilter.review.pages import NotFound, Pages, View, notice_page
from offkilter_airflow.review.access import may_edit, open_pages, readable_pipelines, refuse_cross_site
from offkilter_airflow.review.link import PREFIX, airflow_path
from offkilter_airflow.review.run_states import run_states

_HEADERS = {
    # Airflow shows the page in a frame. No other site may, or it could get its buttons clicked.
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
CAN_READ, CAN_EDIT = Depends(requires_access_dag("GET")), Depends(requires_access_dag("PUT"))

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])


def _address(dag_id: str) -> str:
    return f"{airflow_path()}{PREFIX}/{dag_id}/"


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


@app.get("/{dag_id}/{path:path}", dependencies=[CAN_READ])
def read(dag_id: str, path: str, request: Request, user: GetUserDep) -> Response:
    pipelines = [(name, _address(name)) for name in readable_pipelines(user)]
    fields = {"can_edit": may_edit(user, dag_id), "pipelines": pipelines, "run_states": partial(run_states, dag_id)}
    with open_pages(dag_id, _address(dag_id), **fields) as pages:
        return _answer(pages, request, path)


@app.api_route("/{dag_id}/{path:path}", methods=["POST", "DELETE"], dependencies=[CAN_EDIT, Depends(refuse_cross_site)])
def write(dag_id: str, path: str, request: Request, user: GetUserDep, body: Annotated[Any, Body()] = None) -> Response:
    with open_pages(dag_id, _address(dag_id), can_edit=True, user=user.get_name()) as pages:
        return _answer(pages, request, path, body)


def _answer(pages: Pages, request: Request, path: str, body: Any = None) -> Response:
    if path.endswith("/"):
        return RedirectResponse(request.url.replace(path=request.url.path.rstrip("/")))
    routes = {("GET", ""): pages.tabs[0], **{("GET", tab): tab for tab in pages.tabs}, **pages.routes}
    handlers = {
        accepted: (getattr(pages, name), found.groupdict())
        for (accepted, pattern), name in routes.items()
        if (found := compile_path(f"/{pattern}")[0].match(f"/{path}"))
    }
    if request.method not in handlers:
        raise HTTPException(405 if handlers else 404)
    (handler, in_path), query = handlers[request.method], dict(request.query_params)
    given = query | in_path | {"query": query} | ({} if body is None else {"body": body})
    reply = handler(**_arguments(handler, given))
    if isinstance(reply, View):
        return _html(pages.page(reply))
    saved_as = {"Content-Disposition": f'attachment; filename="{reply.filename}"'} if reply.filename else {}
    return Response(reply.body, reply.status, _HEADERS | saved_as, reply.media_type)


def _arguments(handler: Callable[..., object], given: dict[str, Any]) -> dict[str, Any]:
    """Checked before the call, so that an error inside the handler is never taken for a bad request."""
    fields: dict[str, Any] = {
        name: (each.annotation, ... if each.default is each.empty else each.default)
        for name, each in inspect.signature(handler, eval_str=True).parameters.items()
    }
    try:
        return dict(create_model("Arguments", **fields).model_validate(given, from_attributes=True))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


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
