from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onlinectr.errors import DataError, UsageError
from onlinectr.logs.encoding.time_formats import TimeFormat
from tests.logs import naive
from tests.logs.reading import one_column

MIDNIGHT = datetime(2014, 10, 21, tzinfo=UTC).timestamp()
HOUR, MINUTE, SECOND = MIDNIGHT + 13 * 3600, MIDNIGHT + 13 * 3600 + 300, MIDNIGHT + 13 * 3600 + 309
SPELLINGS = {
    MIDNIGHT: ["20141021", "2014-10-21", "2014/10/21", "21 Oct 2014", "21-Oct-14", "October 21st, 2014", "41933",
               "21.10.2014", "10/21/2014 12:00 AM"],
    HOUR: ["14102113", "14102113.0", "1.4102113e+07", "2014102113", "2014-10-21T13", "10/21/2014 1 PM"],
    MINUTE: ["2014-10-21 13:05", "2014-10-21 13:5", "201410211305", "21/10/2014 13:05", "Oct 21, 2014 1:05pm",
             "2014-10-21T15:05+02"],
    SECOND: ["2014-10-21T13:05:09Z", "2014-10-21 13:05:09 UTC", "2014-10-21T18:35:09+05:30", "20141021T130509Z",
             "2014-10-21 08:05:09-0500", "20141021130509", "[21/Oct/2014:06:05:09 -0700]", "Tue Oct 21 13:05:09 2014",
             "Tue, 21 Oct 2014 13:05:09 GMT", "10/21/2014 1:05:09 PM", "1413896709", "1413896709000",
             "1413896709000000000", "41933.54524305556", "Tue Oct 21 13:05:09 +0000 2014", "20141021130509250"],
    SECOND + 0.25: ["2014-10-21 13:05:09.25", "2014-10-21T13:05:09,250000000+00:00", "1413896709.25", "1413896709250"],
}  # fmt: skip


@pytest.mark.parametrize("time, cell", [(time, cell) for time, cells in SPELLINGS.items() for cell in cells])
def test_spellings(time, cell):
    result = one_column("Timestamp", [cell, ""])
    assert result.times == [time, None]
    hours = int(time // 3600 % 24), None
    assert result.column("timestamp#hour") == [naive.hour_hash("timestamp", hour) for hour in hours]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.datetimes(datetime(1902, 1, 1), datetime(2098, 1, 1)), min_size=1), st.integers(-48, 56))
def test_iso_times_agree_with_datetime(times, quarters):
    times = [time.replace(tzinfo=timezone(timedelta(minutes=15 * quarters))) for time in times]
    result = one_column("time", [time.isoformat() for time in times])
    assert result.times == pytest.approx([time.timestamp() for time in times], abs=1e-5, rel=0)
    assert result.column("time#hour") == [naive.hour_hash("time", time.astimezone(UTC).hour) for time in times]


@pytest.mark.parametrize("cell", ["01/02/2024 10:00", "01.02.2024", "21/10/14", "20101021"])
def test_a_date_with_two_readings_is_asked_about(cell):
    with pytest.raises(DataError, match=r"line 2: .* more than one date.*--time-format"):
        one_column("timestamp", [cell])


def test_a_date_that_shows_the_order_settles_the_others():
    result = one_column("date", ["01/02/2024", "13/02/2024"])
    assert result.times[0] == datetime(2024, 2, 1, tzinfo=UTC).timestamp()
    assert one_column("date", ["01/02/2024"], schema=result.schema).times == result.times[:1]


def test_an_order_that_was_never_shown_is_not_guessed_later():
    schema = one_column("date", ["2024-02-01"]).schema
    assert "--time-format" in one_column("date", ["01/02/2024"], schema=schema).faults[0].reason


def test_a_first_day_that_reads_both_ways_settles_nothing():
    schema = one_column("date", ["01/01/2024 10:00"]).schema
    assert one_column("date", ["02/01/2024 10:00"], schema=schema).faults


@pytest.mark.parametrize(
    "form, by_kernel",
    [("%d/%m/%Y %H:%M", True), ("%m/%d/%y %I:%M %p", True), ("%y%m%d%H", True), ("%Y-%d-%m %H", False),
     ("%Y/%j %Hh", False), ("%d%m%Y", False)],
)  # fmt: skip
def test_time_format(form, by_kernel):
    cells = [datetime(2024, 2, day, 15).strftime(form) for day in (1, 3)]
    result = one_column("at", [*cells, "soon"], time="at", time_format=form)
    assert result.times == [datetime.strptime(cell, form).replace(tzinfo=UTC).timestamp() for cell in cells]
    assert len(result.faults) == 1
    assert (TimeFormat.of(form).format is None) == by_kernel


def test_a_bad_time_format_is_refused():
    with pytest.raises(UsageError, match="--time-format"):
        one_column("time", ["2024-01-01"], time_format="%Q")


@pytest.mark.parametrize(
    "cell", ["2014-02-30", "2014-10-21 25:00", "2014-13-01", "14103200", "soon", "2014-10-21 13:05 PST", "7", "13:05"]
)
def test_an_impossible_time_is_a_bad_row(cell):
    assert [fault.line for fault in one_column("time", ["2014-10-21", "2014-10-22", cell]).faults] == [4]


def test_an_hour_of_day_is_an_ordinary_column():
    assert one_column("hour", range(24)).schema.time is None


@pytest.mark.parametrize(
    "cell, time",
    [("2014-10-21_13-05-09", SECOND), ("2014_10_21_13_05_09", SECOND), ("2014-10-21T13-05", MINUTE),
     ("2014-10-21-13-05-09-250", SECOND + 0.25), ("2014-10-21T08-05-09-05:00", SECOND),
     ("2014-10-21T08:05-05", MINUTE)],
)  # fmt: skip
def test_dashes_in_a_time_of_day(cell, time):
    assert one_column("time", [cell]).times == [time]


@pytest.mark.parametrize("name", ["timestamp", "served_at"])
def test_a_time_column_that_is_empty_at_first(name):
    cells = [""] * 1000 + ["2014-10-21 13:05", "1413896709", ""]
    assert one_column(name, cells) == one_column(name, cells, time=name)


def test_such_a_column_may_hold_no_times_after_all():
    result = one_column("hour", [""] * 1000 + ["7", "7.0", "8", "noon", "01/02/2014"])
    assert result.times[1000:] == [None] * 4
    assert len(set(result.column("hour#hour"))) == 4
    assert "more than one date" in result.faults[0].reason
