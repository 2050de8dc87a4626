from onlinectr.analysis.report.summary_tables import rows_read


def test_rows_read():
    assert rows_read({"rows": {"read": 0, "trained": 0}}) == "0 rows read"
    assert rows_read({"rows": {"read": 1, "trained": 0, "held_out": 1}}) == "1 row read: 1 held out"
