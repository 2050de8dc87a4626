from pathlib import Path


def test_bad_rows_are_named_where_they_leave_too_few_to_hold_out(cli):
    Path("log.csv").write_text("click,site\n1,a\n0,b\n" + "maybe,c\n" * 30)
    result = cli("fit", "log.csv", "--label", "click", "--passes", 2, "--bits", 12)
    assert result.status == 1 and "The first was log.csv, line 4" in result.err
