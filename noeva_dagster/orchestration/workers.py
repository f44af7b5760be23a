"""Steps on Celery's workers, through dagster-celery's own task and loop. Only this file uses its internals.

That loop knows neither `max_parallel` nor of a host that has died, so it gets each task inside a `_CeleryTask`.
"""

import re
import socket
import threading
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import dagster as dg
from celery import Celery
from celery.exceptions import TaskRevokedError
from celery.states import PENDING, REVOKED, STARTED
from dagster_celery import core_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from kombu.exceptions import OperationalError
from redis import Redis, RedisError

from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.dagster_internals import DagsterUnknownStepStateError, RetryMode, with_executor
from noeva_dagster.orchestration.step_processes import PRELOADED
from noeva_dagster.runs.run import PipelineRun

_QUEUE = "dagster"
_ALIVE = "noeva-alive:"  # a key in Redis while any worker lives, and with its name one for each
_BEAT_EVERY = 2  # seconds
_PATIENCE = 15  # seconds
_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@|password: *[^\s{]|password=")
_CONFIG = {
    "worker_max_tasks_per_child": 1,  # so that each step loads the definition and the user's code afresh
    "worker_disable_prefetch": True,  # or a step could wait behind a long one while another worker is idle
    "task_track_started": True,
    "result_expires": 3600,
    "broker_connection_retry_on_startup": True,
    "result_backend_transport_options": {"retry_policy": {"max_retries": 3}},
}
core_execution_loop.TICK_SECONDS = 0.05  # it would add up to a second to every step
warnings.filterwarnings("ignore", "Task name 'execute_plan' is already")  # dagster-celery defines it for each step


def _celery(broker: str | None) -> Any:
    return CeleryExecutor(RetryMode.ENABLED, broker, broker, config_source=_CONFIG)


def work(broker: str, slots: int) -> None:
    """Runs a worker until it is stopped."""
    for module in (*PRELOADED, "dagster_postgres", "sqlalchemy.dialects.postgresql", "psycopg"):
        import_module(module)
    app = make_app(_celery(broker).app_args())
    create_task(app)
    name = f"noeva-{uuid.uuid4().hex[:8]}@{socket.gethostname()}"
    threading.Thread(target=_beat, args=(Redis.from_url(broker), name), daemon=True).start()
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", f"--hostname={name}", f"--concurrency={slots}", "--loglevel=WARNING", *alone])


def _beat(redis: Redis, name: str) -> None:
    """Celery's own `inspect` loses answers over Redis, so a healthy worker would pass for dead."""
    while True:
        with suppress(RedisError):
            for key in (_ALIVE, _ALIVE + name):
                redis.set(key, 1, ex=_PATIENCE)
        time.sleep(_BEAT_EVERY)


class OnWorkers(dg.Executor):
    def __init__(self, runs: Sequence[PipelineRun]) -> None:
        self.runs = {run.pipeline.name: run for run in runs}
        self.tasks: list[_CeleryTask] = []
        self.failure: str | None = None

    @property
    def retries(self) -> Any:
        return RetryMode.ENABLED

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        if any(_PASSWORD.search(getattr(part, "config_yaml", "")) for part in plan_context.instance.get_ref()):
            raise NoevaError("the database's password would pass through the broker; put it in PGPASSWORD or ~/.pgpass")
        any_run = next(iter(self.runs.values()))
        broker = any_run.home.settings.broker
        context = with_executor(plan_context, _celery(broker))
        try:
            Redis.from_url(str(broker), socket_connect_timeout=_PATIENCE).ping()
            yield from core_execution_loop.core_celery_execution_loop(
                context, execution_plan, partial(_CeleryTask, self)
            )
        except DagsterUnknownStepStateError as error:
            raise NoevaError(f"a worker failed: {self.failure}") from error
        except (OperationalError, RedisError) as error:
            raise NoevaError(f"the broker cannot be reached: {error}") from error

    def has_its_turn(self, task: "_CeleryTask") -> bool:
        """Steps start in the order written, `max_parallel` at once. The shards of one step count as one."""
        run = self.runs.get(task.pipeline)
        if run is None:
            return True
        of_pipeline = [other for other in self.tasks if other.pipeline == task.pipeline]
        positions_sent = {other.position for other in of_pipeline if other.result}
        if task.position in positions_sent:
            return True
        next_position = min(other.position for other in of_pipeline if not other.result)
        return task.position == next_position and len(positions_sent) < run.bound.max_parallel


class _CeleryTask:
    """Stands in for Celery's result, and sends the task once it has its turn."""

    def __init__(self, owner: OnWorkers, app: Celery, context: Any, step: Any, *more: Any) -> None:
        self._owner = owner
        self._app = app
        self._send = partial(_submit_task, app, context, step, *more)
        self.pipeline = step.tags.get(names.PIPELINE_TAG)
        self.position = -int(step.tags.get("dagster/priority", 0))
        self.result: Any = None  # Celery's own, once the task is sent
        self.looks = 0  # how often the loop has asked whether it is ready, since any task last ended
        self._is_given_up = False
        self._asked_at = 0.0  # when the broker was last asked about it
        self._seen_at = 0.0  # when it was last known to be running, or queued for a live worker
        owner.tasks.append(self)

    def ready(self) -> bool:
        self.looks += 1
        if self.result:
            return bool(self.result.ready()) or self._is_lost()
        if self._owner.failure:
            self._is_given_up = True
        # By the second look, the loop has offered every step that the last one to end has freed.
        if not self._is_given_up and self.looks > 1 and self._owner.has_its_turn(self):
            self.result = self._send()
            self._asked_at = self._seen_at = time.monotonic()
        return self._is_given_up

    def get(self) -> Any:
        """Every failure is given as a revocation: after any other, the loop may wait for steps that it never starts."""
        self._owner.tasks.remove(self)
        for other in self._owner.tasks:
            other.looks = 0
        outcome = None if self._is_given_up else self.result.get(propagate=False)
        if isinstance(outcome, BaseException):
            self._fail(describe(outcome))
        if self.result:
            self.result.forget()
        if self._is_given_up:
            raise TaskRevokedError
        return outcome

    def revoke(self) -> None:
        """A step that has started is waited for: it sees the cancellation, and ends its programs."""
        for run in self._owner.runs.values():
            run.folder.cancel()
        if self.result and self.result.state == PENDING:
            self.result.revoke()
        self._is_given_up = not self.result or self.result.state in (PENDING, REVOKED)

    def _fail(self, cause: str) -> None:
        self._owner.failure = self._owner.failure or cause
        for task in self._owner.tasks:
            task.revoke()
        self._is_given_up = True

    def _is_lost(self) -> bool:
        if self._is_given_up or time.monotonic() - self._asked_at < _BEAT_EVERY:
            return self._is_given_up
        self._asked_at = time.monotonic()
        redis = self._app.backend.client
        task_meta = self._app.backend.get_task_meta(self.result.id)
        if task_meta["status"] == STARTED and not redis.exists(_ALIVE + task_meta["result"]["hostname"]):
            self._fail("it stopped answering")
        elif task_meta["status"] != PENDING or (redis.exists(_ALIVE) and self._queue_length()):
            self._seen_at = self._asked_at
        elif self._asked_at - self._seen_at > _PATIENCE:
            self._fail("none takes the step; start one with `noeva worker`")
        return self._is_given_up

    def _queue_length(self) -> int:
        with self._app.connection_for_read() as connection:
            return int(connection.default_channel.queue_declare(_QUEUE).message_count)
