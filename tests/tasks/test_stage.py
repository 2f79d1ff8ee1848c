import logging

import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import LogFilter
from prefect.runtime import flow_run

from tests.support import wait_for
from thorflow.errors import DeadlineError, DivergedError, InputError, OutOfMemoryError, RankError
from thorflow.tasks.attempt import attempting
from thorflow.tasks.progress import ProgressReport
from thorflow.tasks.stage import send_logs_to_prefect, stage

pytestmark = pytest.mark.usefixtures("prefect_server")


def attempts_of(work, error):
    calls = []

    @stage
    def fail():
        calls.append(None)
        work(len(calls))
        raise error("No.")

    with pytest.raises(error), attempting(None):
        flow(lambda: fail.with_options(retry_delay_seconds=0)(), name="failing")()
    return len(calls)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(InputError, 1), (DivergedError, 1), (DeadlineError, 1), (RankError, 6), (OSError, 6)],
)
def test_only_a_fault_that_may_pass_is_retried(error, attempts):
    assert attempts_of(lambda _: None, error) == attempts


def test_retries_go_on_for_as_long_as_they_get_further():
    assert attempts_of(lambda call: ProgressReport("Training")(min(call, 8), 99), RankError) == 13


def test_the_library_s_log_and_progress_reach_prefect():
    @stage
    def work():
        logging.getLogger("thorflow.example").info("From a rank.")
        report = ProgressReport("Counting")
        for done in range(1, 101):
            report(done, 100)

    @flow
    def reporting():
        send_logs_to_prefect()
        with attempting(None):
            work()
        return flow_run.id

    of_run = LogFilter(flow_run_id={"any_": [reporting()]})
    with get_client(sync_client=True) as client:
        wait_for(lambda: "From a rank." in [log.message for log in client.read_logs(of_run)], 60)
        bars = [bar.data for bar in client.read_artifacts() if bar.description == "Counting"]
    assert bars == [100]


def test_running_out_of_memory_in_the_flow_itself_fails_once():
    def allocate(_):
        raise MemoryError

    assert attempts_of(allocate, OutOfMemoryError) == 1
