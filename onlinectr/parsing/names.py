"""What columns are usually called. In each list an earlier name wins."""

import re
from collections.abc import Iterable

LABELS = (
    *("click", "clicked", "isclick", "isclicked", "clk", "label", "clicks", "clickedonad", "target", "y"),
    *("isattributed", "converted", "conversion"),
)
TIMES = (
    *("timestamp", "datetime", "eventtime", "eventtimestamp", "impressiontime", "requesttime", "time", "ts", "hour"),
    *("logtime", "createdat", "date", "eventdate", "dt", "day", "clicktime"),
)
IDS = ("id", "rowid", "impressionid", "impid", "bidid", "requestid", "auctionid", "eventid", "instanceid", "clickid")

CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))

INDEX = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__")
TIME_LIKE = re.compile(r".*(time|timestamp|date|[_. ](at|ts))")
# Digits under such a name are a code or a quantity beyond doubt.
CODE = re.compile(
    r"c\d+|.*(id|code|type|category)(?<!bid)(?<!paid)|(.*[_. -])?"
    r"(ip|zip|pos|cat|key|hash|os|app|device|channel|model|region|city|country|campaign|advertiser|site|user|ad)"
)
COUNT = re.compile(r"i\d+")


def usual(candidates: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of the normalised names that are among the candidates, punctuation aside, the best first."""
    bare = {re.sub(r"[\W_]", "", name): name for name in sorted(names, reverse=True)}
    return [bare[candidate] for candidate in candidates if candidate in bare]
