"""The messages of `offkilter run`, sent from a child process, so that Airflow's settings and logs stay out of ours."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from offkilter.config import AnyPipeline, Pipeline
from offkilter.errors import OffkilterError
from offkilter.store.manifest import Record
from offkilter_airflow.standalone.home import environment


class _SendRequest(Record):
    pipeline: AnyPipeline
    run: str
    failure: str | None


class _SendOutcome(Record):
    digests: int = 0
    error: str = ""


def send_messages(pipeline: Pipeline, run: str, failure: str | None) -> int:
    """A published run's digests, or else the notice of its `failure`. Gives the number of digests."""
    with TemporaryDirectory(prefix="offkilter-airflow-") as folder:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=_SendRequest(pipeline=pipeline, run=run, failure=failure).model_dump_json().encode(),
            env=environment(Path(folder)),
            capture_output=True,
        )
    if done.returncode:
        raise OffkilterError(f"notify: {done.stderr.decode(errors='replace').strip().rpartition(os.linesep)[2]}")
    outcome = _SendOutcome.model_validate_json(done.stdout)
    if outcome.error:
        raise OffkilterError(outcome.error if failure else f"The results are published. {outcome.error}")
    return outcome.digests


def _send(request: _SendRequest) -> _SendOutcome:
    from offkilter.notify.sending import DeliveryError, send_digests, send_failure
    from offkilter.run.folder import plan_uri
    from offkilter.run.plan import load_plan
    from offkilter.run.report import run_report
    from offkilter.store import Store
    from offkilter_airflow.notify_channels import deliver

    try:
        if request.failure:
            send_failure(request.pipeline, request.run, request.failure, deliver, repeats=True)
            return _SendOutcome()
        report = run_report(load_plan(plan_uri(Store.of(request.pipeline), request.run)))
        return _SendOutcome(digests=send_digests(request.pipeline, request.run, report, deliver))
    except (DeliveryError, OffkilterError) as error:
        return _SendOutcome(error=str(error))


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)
        channel.write(_send(_SendRequest.model_validate_json(sys.stdin.buffer.read())).model_dump_json())
