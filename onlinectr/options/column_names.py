"""The conventional column names for each role. In each list, an earlier name takes priority."""

import functools
import re
from collections.abc import Iterable, Sequence

from onlinectr.schema import Schema, normalise

LABELS = (
    *("click", "clicked", "isclick", "isclicked", "hasclick", "hasclicked", "wasclicked", "clickflag", "clk", "label"),
    *("clicks", "clickedonad", "target", "y", "isattributed", "converted", "conversion"),
)
TIMES = (
    *("timestamp", "datetime", "eventtime", "eventtimestamp", "impressiontime", "requesttime", "time", "ts", "hour"),
    *("logtime", "createdat", "date", "eventdate", "dt", "day", "clicktime"),
)
IMPRESSIONS = ("impressions", "impression", "imps", "impr")
WEIGHTS = ("sampleweight", "rowweight", "importanceweight")  # but "weight" alone may be a product's
IDS = ("id", "rowid", "impressionid", "impid", "bidid", "requestid", "auctionid", "eventid", "instanceid", "clickid")
# Such a column may have a row's id, or a user's. It stays a feature, and duplicates are known by it while it is unique.
POSSIBLE_ID = re.compile(
    r"[ug]uid|(log|record|row|entry|message|msg|trace|transaction|txn|unique|req|request|event|imp|impression|bid"
    r"|auction|click|view|display)(id|uid|[ug]uid|key)"
)

CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))

LABEL = re.compile(r"\s*([-+]?[01]([.,]0*)?(e[-+]0+)?|true|false|yes|no|[tfyn])\s*", re.IGNORECASE)  # in a cell
INDEX = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__")
# Excludes dates of birth, sign-up or last visit: they describe the user, not when the row was logged.
TIME_LIKE = re.compile(
    r"(?!.*(birth|sign.?up|regist|install|first|last|prev|expir)).*(time|timestamp|date|[_. ](at|ts))"
)
# Integers are categories under a name that matches CODE, numbers under one that matches COUNT, and otherwise both.
CODE = re.compile(
    r"c\d+|(.*(id|code|type|category)(?<!bid)(?<!paid)|(.*[_. -])?(ip|zip|pos|cat|key|hash|os|app|device|"
    r"channel|model|region|city|country|campaign|advertiser|site|user|ad|lat|lon|latitude|longitude))[_. -]?\d*"
)
VERSION = re.compile(r"(.*version|(.*[_. -])?(ver|osv?))[_. -]?\d*")  # 1.10 is not 1.1
# RecBole's atomic files give each column's type after its name, as in user_id:token.
TYPED = re.compile(r":(token|float|token_seq|float_seq)$")
COUNT = re.compile(r"i\d+|(.*[_. -])?(counts?|cnt|num|total|sum|avg|mean|per)([_. -].*|\d*)")
# Another model's prediction of a click. Under a name that matches only PROBABILITY, the values must show it too.
PREDICTED_CTR = re.compile(
    r"(.*[_. -])?(ectr|(p|prob|pred|predicted|estimated|expected)[_. -]?(ctr|click([_. -]?(rate|prob\w*))?)"
    r"|(ctr|click)[_. -]?(pred|predicted|prediction|estimate|prob|proba|probability))([_. -].*|\d*)"
)
PROBABILITY = re.compile(
    r"(.*[_. -])?(pred|predictions?|y_?hat|predicted([_. -]?prob\w*)?|pred[_. -]?prob\w*|incumbent|baseline"
    r"|(model|prod|production|incumbent|baseline|champion|ctr|click)[_. -]?(p|score|prob|proba|probability))"
)


def find_names(candidates: Iterable[str], names: Iterable[str]) -> list[str]:
    """The normalised names that match a candidate, ignoring punctuation and a type, in the candidates' order."""
    bare = {_bare(name): name for name in sorted(names, reverse=True)}
    return [bare[candidate] for candidate in candidates if candidate in bare]


def row_key(schema: Schema) -> str | None:
    """The column by which a duplicate row is known."""
    return schema.id or next((name for name in schema.features if POSSIBLE_ID.fullmatch(_bare(name))), None)


@functools.lru_cache(4096)  # each file of a folder has the same names
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", TYPED.sub("", name))


def rejoined(pieces: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    """Undo the splitting of an option's value at a comma that is part of a column's name."""
    parted = {tuple(map(normalise, name.split(","))): name for name in names if "," in name}
    found = list(pieces)
    for parts in sorted(parted, key=len, reverse=True):
        for at in range(len(found)):
            if tuple(map(normalise, found[at : at + len(parts)])) == parts:
                found[at : at + len(parts)] = [parted[parts]]
    return tuple(found)


def label_at(names: Sequence[str], stated: str | None) -> int | None:
    labels = [normalise(stated)] if stated else find_names(LABELS, names)
    return next((names.index(label) for label in labels if label in names), None)
