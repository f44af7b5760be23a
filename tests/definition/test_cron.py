from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from noeva_dagster import Schedule
from noeva_dagster.definition.cron import check_cron
from noeva_dagster.model.errors import OptionError
from noeva_dagster.orchestration.automation import next_scheduled
from tests.support import capturing, outputs, refusal

DAYS = ["*", "1", "29", "30", "31", "30,31", "30-31", "L", "5-l", "l-5", "*/31", "31-5", "30/2", "1#2", "?", "0"]
MONTHS = ["*", "2", "feb", "4,6", "2-4", "*/2", "2/12", "11-2", "1#2"]
WEEKDAYS = ["*", "1", "mon-fri", "5-1", "1#2", "1#5", "1#2,fri#3", "1#2,3", "*#2", "L5", "?", "7"]


def is_accepted(line):
    try:
        check_cron(line)
    except OptionError:
        return False
    return True


def dagster_can_schedule(line):
    try:
        dg.ScheduleDefinition("s", job_name="j", cron_schedule=line)
        next_time = next_scheduled(Schedule.model_construct(cron=line))
    except (dg.DagsterInvalidDefinitionError, ValueError):
        return False
    assert next_time.hour == 0
    return True


@settings(max_examples=300)
@given(day=st.sampled_from(DAYS), month=st.sampled_from(MONTHS), weekday=st.sampled_from(WEEKDAYS))
@example(day="L,31", month="2", weekday="*")  # croniter 6.0 finds no such day, and Dagster does
@example(day="15w", month="*", weekday="*")  # later releases accept these two, and Dagster does not
@example(day="30", month="2", weekday="1")
def test_a_line_is_accepted_exactly_if_dagster_can_schedule_it(day, month, weekday):
    line = f"0 0 {day} {month} {weekday}"
    assert is_accepted(line) == dagster_can_schedule(line)


@pytest.mark.parametrize("alias", ["@daily", "@weekly", "@monthly", "@yearly"])
def test_an_alias_is_accepted(alias):
    assert is_accepted(alias)
    assert dagster_can_schedule(alias)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0 * * * *", "a cron line has five fields"),
        ("@reboot", "a cron line has five fields"),
        ("0,60 6 * * *", "`60` is not a minute"),
        ("*/0 * * * *", "`*/0` is not a minute"),
        ("R 0 * * *", "`r` is not a minute"),
        ("0 0 * * mon#2,fri", "`mon#2,fri` is not a weekday"),
    ],
)
def test_the_wrong_part_of_a_line_is_named(line, message):
    with pytest.raises(OptionError) as refused:
        check_cron(line)
    assert message in str(refused.value)


@pytest.mark.parametrize("line", ["0 0 30 2 *", "0 0 31 apr,jun mon", "0 0 1 * mon#2"])
def test_a_day_that_never_comes_is_refused(project, line):
    assert "schedule.cron: names a day that never comes" in refusal(project, {"command": "true"}, schedule=line)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])  # whose dates always differ
def test_the_run_date_is_that_of_the_schedules_zone(project, zone):
    before = datetime.now(ZoneInfo(zone)).date()
    [date] = outputs(project.run(capturing("{{run_date}}"), schedule={"cron": "0 0 29 2 *", "timezone": zone}))
    assert date in (str(before), str(datetime.now(ZoneInfo(zone)).date()))
