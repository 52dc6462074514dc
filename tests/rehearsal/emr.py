"""A stand-in for the EMR service on loopback, which boto3 talks to as it would to the real one.

It keeps to the limits that AWS documents, hands each step to a runner, and can be told to misbehave.
"""

import json
import random
import re
import threading
import time
import traceback
import uuid
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LIVE = {"STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING"}
RELEASES = {"emr-spark-8.1.0": "4.1.1", "emr-7.13.0": "3.5.6"}
_PAGE = 50


class Refusal(Exception):
    def __init__(self, code, message, status=400):
        self.code, self.message, self.status = code, message, status


@dataclass
class Step:
    id: str
    name: str
    args: list
    created: float = field(default_factory=time.time)
    state: str = "PENDING"
    failure: dict | None = None
    killed: threading.Event = field(default_factory=threading.Event)
    started: float | None = None
    ended: float | None = None


@dataclass
class Cluster:
    id: str
    request: dict
    created: float = field(default_factory=time.time)
    state: str = "STARTING"
    reason: dict = field(default_factory=dict)
    ended: float | None = None
    steps: list = field(default_factory=list)
    task_market: str | None = None

    @property
    def tags(self):
        return {tag["Key"]: tag["Value"] for tag in self.request.get("Tags", [])}

    def end(self, code, message):
        if self.state in LIVE:
            self.reason, self.ended = {"Code": code, "Message": message}, time.time()
            for step in self.steps:
                if step.state in {"PENDING", "RUNNING"}:
                    step.state = "CANCELLED" if code == "USER_REQUEST" or step.state == "PENDING" else "INTERRUPTED"
                    step.killed.set()
            self.state = "TERMINATED" if code == "USER_REQUEST" else "TERMINATED_WITH_ERRORS"

    def status(self):
        timeline = {"CreationDateTime": self.created} | ({"EndDateTime": self.ended} if self.ended else {})
        return {"State": self.state, "StateChangeReason": self.reason, "Timeline": timeline}


class Emr:
    def __init__(self):
        self.lock = threading.RLock()
        self.reset()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.emr = self
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        for cluster in getattr(self, "clusters", {}).values():
            cluster.end("USER_REQUEST", "The test is over.")
        self.clusters, self.calls, self.throttled = {}, Counter(), 0
        self.runner = None  # takes a step, and returns None, or why it failed
        self.boot_failure = None  # a reason's code and message
        self.spot_capacity = True
        self.listing_lag = 0.0
        self.time_scale = 1.0  # of idle timeouts
        self.rate_limited = False
        self.mishaps = defaultdict(deque)  # by operation, for its next calls: throttle, error or lose_reply
        self.before_reply = {}  # by operation: called once, after its effect
        self._tokens = (10.0, time.monotonic())

    def close(self):
        self.reset()
        self._server.shutdown()
        self._server.server_close()

    def live(self):
        return [cluster for cluster in list(self.clusters.values()) if cluster.state in LIVE]

    def steps(self):
        return [step for cluster in list(self.clusters.values()) for step in cluster.steps]

    def add_cluster(self, name, tags=None, **request):
        """One that somebody else started."""
        tagged = [{"Key": key, "Value": value} for key, value in (tags or {}).items()]
        instances = {"KeepJobFlowAliveWhenNoSteps": True}
        return self._launch({"Name": name, "Tags": tagged, "Instances": instances} | request)

    def answer(self, operation, request):
        """None is a reply that gets lost."""
        with self.lock:
            self.calls[operation] += 1
            mishap = self.mishaps[operation].popleft() if self.mishaps[operation] else None
            if mishap == "throttle" or (self.rate_limited and not self._take_token()):
                self.throttled += 1
                raise Refusal("ThrottlingException", "Rate exceeded")
            if mishap == "error":
                raise Refusal("InternalFailure", "Try again", 500)
            if mishap == "deny":
                raise Refusal("AccessDeniedException", f"Not authorized to perform: elasticmapreduce:{operation}")
            reply = getattr(self, operation)(**request)
            hook = self.before_reply.pop(operation, None)
        if hook:
            hook()
        return None if mishap == "lose_reply" else reply

    def _take_token(self):
        """A burst of 10, then one call every two seconds."""
        tokens, then = self._tokens
        tokens = min(10.0, tokens + (time.monotonic() - then) / 2)
        self._tokens = (tokens - (tokens >= 1), time.monotonic())
        return tokens >= 1

    def _launch(self, request):
        cluster = Cluster(f"j-{uuid.uuid4().hex[:12].upper()}", request)
        self.clusters[cluster.id] = cluster
        threading.Thread(target=self._live_out, args=(cluster, self.boot_failure), daemon=True).start()
        return cluster

    def _live_out(self, cluster, boot_failure):
        time.sleep(0.3)
        with self.lock:
            self._provision(cluster, boot_failure)
        idle_since, limit = time.monotonic(), cluster.request.get("AutoTerminationPolicy", {}).get("IdleTimeout")
        while cluster.state in LIVE:
            with self.lock:
                step = next((step for step in cluster.steps if step.state == "PENDING"), None)
                if step:
                    cluster.state, step.state, step.started = "RUNNING", "RUNNING", time.time()
                elif not cluster.request["Instances"].get("KeepJobFlowAliveWhenNoSteps"):
                    cluster.end("ALL_STEPS_COMPLETED", "Steps completed")
                elif limit and time.monotonic() - idle_since > limit * self.time_scale:
                    cluster.end("USER_REQUEST", "Terminated according to the attached auto-termination policy")
            if step:
                self._run(cluster, step)
                idle_since = time.monotonic()
            time.sleep(0.1)

    def _provision(self, cluster, boot_failure):
        if boot_failure:
            cluster.end(*boot_failure)
        for fleet in cluster.request["Instances"].get("InstanceFleets", []):
            if fleet.get("TargetSpotCapacity"):
                action = fleet.get("LaunchSpecifications", {}).get("SpotSpecification", {}).get("TimeoutAction")
                cluster.task_market = "SPOT" if self.spot_capacity else "ON_DEMAND"
                if not self.spot_capacity and action != "SWITCH_TO_ON_DEMAND":
                    cluster.end("INSTANCE_FLEET_TIMEOUT", "There is no Spot capacity.")
        if cluster.state in LIVE:
            cluster.state = "WAITING"

    def _run(self, cluster, step):
        try:
            failure = self.runner(step)
        except Exception:
            failure = traceback.format_exc()
        with self.lock:
            step.ended = time.time()
            if step.state == "RUNNING":
                step.state = "FAILED" if failure else "COMPLETED"
                step.failure = failure and {"Reason": "Unknown Error.", "Message": failure}
            if cluster.state in LIVE:
                cluster.state = "WAITING"

    def _cluster(self, name):
        if name not in self.clusters:
            raise Refusal("InvalidRequestException", f"Cluster id '{name}' is not valid.")
        return self.clusters[name]

    def _page(self, key, things, marker, describe):
        shown, start = [each for each in things if time.time() - each.created >= self.listing_lag], int(marker or 0)
        more = {"Marker": str(start + _PAGE)} if start + _PAGE < len(shown) else {}
        return {key: [describe(each) for each in shown[start : start + _PAGE]]} | more

    def RunJobFlow(self, **request):
        instances = request["Instances"]
        if len(request["Name"]) > 256 or re.search(r"[<>$|`]", request["Name"]):
            raise Refusal("ValidationException", "The cluster's name is not valid.")
        if request["ReleaseLabel"] not in RELEASES:
            raise Refusal("ValidationException", f"The supplied release label is invalid: {request['ReleaseLabel']}.")
        if "InstanceFleets" in instances and "InstanceGroups" in instances:
            raise Refusal("ValidationException", "Instance fleets and instance groups exclude each other.")
        return {"JobFlowId": self._launch(request).id}

    def DescribeCluster(self, ClusterId):
        cluster = self._cluster(ClusterId)
        shown = {
            key: cluster.request[key] for key in ("Name", "Tags", "LogUri", "ReleaseLabel") if key in cluster.request
        }
        return {"Cluster": {"Id": cluster.id, "Status": cluster.status(), **shown}}

    def ListClusters(self, ClusterStates=None, Marker=None):
        found = [each for each in self.clusters.values() if not ClusterStates or each.state in ClusterStates]
        random.Random(0).shuffle(found)
        found.sort(key=lambda each: each.request["Name"].startswith("offkilter"))  # ours come last, on a later page
        return self._page(
            "Clusters",
            found,
            Marker,
            lambda each: {"Id": each.id, "Name": each.request["Name"], "Status": each.status()},
        )

    def TerminateJobFlows(self, JobFlowIds):
        if not 1 <= len(JobFlowIds) <= 10:
            raise Refusal("ValidationException", "Between 1 and 10 clusters can be terminated at once.")
        for name in JobFlowIds:
            self._cluster(name).end("USER_REQUEST", "Terminated by user request")
        return {}

    def AddJobFlowSteps(self, JobFlowId, Steps):
        cluster = self._cluster(JobFlowId)
        if cluster.state not in LIVE:
            raise Refusal("ValidationException", "A job flow that is shutting down or finished may not be modified.")
        if any(sum(map(len, step["HadoopJarStep"]["Args"])) > 10_240 for step in Steps):
            raise Refusal("ValidationException", "The step's arguments are too long.")
        steps = [Step(f"s-{uuid.uuid4().hex[:12].upper()}", s["Name"], s["HadoopJarStep"]["Args"]) for s in Steps]
        cluster.steps += steps
        return {"StepIds": [step.id for step in steps]}

    def _step(self, step):
        failure = {"FailureDetails": step.failure} if step.failure else {}
        return {"Id": step.id, "Name": step.name, "Status": {"State": step.state, **failure}}

    def DescribeStep(self, ClusterId, StepId):
        return {"Step": self._step(next(step for step in self._cluster(ClusterId).steps if step.id == StepId))}

    def ListSteps(self, ClusterId, StepStates=None, Marker=None):
        found = [
            step for step in reversed(self._cluster(ClusterId).steps) if not StepStates or step.state in StepStates
        ]
        return self._page("Steps", found, Marker, self._step)

    def CancelSteps(self, ClusterId, StepIds):
        for step in self._cluster(ClusterId).steps:
            if step.id in StepIds and step.state in {"PENDING", "RUNNING"}:
                step.state = "CANCELLED"
                step.killed.set()
        return {"CancelStepsInfoList": [{"StepId": name, "Status": "SUBMITTED"} for name in StepIds]}

    def DescribeReleaseLabel(self, ReleaseLabel):
        if ReleaseLabel not in RELEASES:
            raise Refusal("InvalidRequestException", f"The supplied release label is invalid: {ReleaseLabel}.")
        return {"ReleaseLabel": ReleaseLabel, "Applications": [{"Name": "Spark", "Version": RELEASES[ReleaseLabel]}]}

    def ListSupportedInstanceTypes(self, ReleaseLabel, Marker=None):
        families, sizes = ("m5", "m6i", "m6g", "m7g", "r6g", "c6g"), ("xlarge", "2xlarge", "4xlarge")
        return {"SupportedInstanceTypes": [{"Type": f"{family}.{size}"} for family in families for size in sizes]}

    def DescribeSecurityConfiguration(self, Name):
        if Name != "encrypted":
            raise Refusal("InvalidRequestException", f"Security configuration with name '{Name}' does not exist.")
        return {"Name": Name}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, self.server.emr.answer(self.headers["X-Amz-Target"].rpartition(".")[2], request)
        except Refusal as refusal:
            status, reply = refusal.status, {"__type": refusal.code, "Message": refusal.message}
        if reply is not None:
            body = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/x-amz-json-1.1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
