"""Scores rows with an exported model, from docs/export.md and docs/hashing.md alone."""

import itertools
import json
import math
import re
import struct
from datetime import UTC
from decimal import Decimal
from statistics import NormalDist

import mmh3

MISSING = {"null", "NULL", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "None", "\\N"}
NUMBER = re.compile(r"[-+($€£¥ ]*(?P<digits>([1-9]\d{0,2}([, ]\d{3})+|\d+)(\.\d*)?)[-)%$€£¥ ]*")
TOKEN = re.compile(rb"%[2-7][0-9a-f]|(?:@*\d(?=[._]\d).)+@+|(@+)".replace(b"@", rb"[0-9a-z\x80-\xff]"))
MULTIPLIERS = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93
BY_SLOT = {"weights", "precisions", "bins", "ratios", "novelties", "means", "variances", "times"}


def tidy(cell):
    cell = cell.strip()
    if cell in ("True", "TRUE", "False", "FALSE"):
        return cell.lower()
    return "" if cell in MISSING else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def plain(cell):
    """A number's shortest text, or None."""
    cell = {"true": "1", "false": "0"}.get(cell.lower(), cell)
    if not (found := NUMBER.fullmatch(cell)):
        return None
    number = Decimal(re.sub(r"[, ]", "", found["digits"])) / (100 if "%" in cell else 1)
    return "-" * bool(re.search("[-(]", cell)) + format(number.normalize(), "f")


def value(field, cell):
    if field["normalisation"] == 1:
        return cell
    number = field["numeric"] and plain(cell)
    if number and "." in number and field["normalisation"] > 2:
        return struct.unpack("<I", struct.pack("<f", float(number)))[0]
    return number or {"true": "1", "false": "0"}.get(cell, cell)


def items(field, cell):
    if field["kind"] == "token":
        found = (token.decode() for token in TOKEN.findall(cell.encode()[:512].lower()))
        return [token for token in found if token and token not in field["stop_words"]][:32]
    separators = ",;|" + " " * field["spaced"] + "^" * field["carets"]
    return [item for item in map(tidy, re.split(f"[{separators}]", cell)) if item]


def sparse_value(field, x):
    return math.copysign(1 + math.log(abs(x)), x) if field["compressed"] and abs(x) > 1 else x


def clip(x, limit):
    return max(-limit, min(x, limit))


def hashed(field, value):
    data = struct.pack("<I", value) if isinstance(value, int) else value.encode()
    return mmh3.hash(data, field["seed"], signed=False)


def crossed(field, parts):
    total = sum(code * multiplier for (code, _), multiplier in zip(parts, MULTIPLIERS, strict=False))
    keys = [(at, code) for at, (code, _) in zip(field["parts"], parts, strict=True)]
    return (total % 2**64 >> 32) + field["seed"], math.prod(x for _, x in parts) * (keys == sorted(keys))


class Scorer:
    def __init__(self, text):
        self.model = json.loads(text)
        self.size = 2 ** self.model["bits"]
        for owner in self.model["members"] + self.model["fields"] + self.model.get("passing", []):
            for name in owner.keys() & BY_SLOT:
                owner[name] = dict(zip(owner["slots"], owner[name], strict=True))

    def features(self, row, parse_time):
        """Each feature's field, hash and value."""
        made = []  # for each field, its features' hashes and values
        for at, field in enumerate(self.model["fields"]):
            kind, cell, x = field["kind"], tidy(row.get(field.get("column"), "")), 1.0
            if kind in ("list", "token"):
                found = items(field, tidy(cell))
                made.append([(hashed(field, item), len(found) ** -0.5) for item in found])
            elif kind == "sparse":
                pairs = (word.partition(":") for word in cell.split())
                made.append([(hashed(field, tidy(name)), sparse_value(field, float(x or 1))) for name, _, x in pairs])
            elif kind == "cross":
                made.append([crossed(field, one) for one in itertools.product(*(made[at] for at in field["parts"]))])
            if len(made) > at:
                continue
            if kind in ("bin", "scaled"):
                cell = plain(cell) or (cell.strip("-") and cell)
            if kind == "count":
                code = hashed(field, field["bins"].get(made[field["of"]][0][0] % self.size, 0))
            elif kind == "scaled":
                code, number = field["seed"], float(cell or 0)
                x = clip((math.copysign(math.log1p(abs(number)), number) - field["mean"]) * field["scale"], 4)
                x *= bool(cell)
            elif kind == "weekday":
                code = hashed(field, parse_time(cell).weekday() if cell else cell)
            elif kind == "value":
                code = hashed(field, value(field, cell))
            elif not cell:
                code = hashed(field, cell)
            elif kind == "hour":
                code = hashed(field, parse_time(cell).hour)
            else:
                code = hashed(field, struct.unpack("<Q", struct.pack("<d", float(cell) + 0.0))[0] >> field["shift"])
            made.append([(code, x)])
        return [(at, code, x) for at, features in enumerate(made) for code, x in features]

    def predict(self, row, parse_time=None):
        row = row | {column: cell for column, cell in self.model["serve_as"].items() if not tidy(row.get(column, ""))}
        features = self.features(row, parse_time)
        values = {(at, code) for at, code, _ in features}
        if rates := [one["probability"] for one in self.model["sources"] if (one["field"], one["hash"]) in values]:
            return max(rates)
        features = [(at, code % self.size, x) for at, code, x in features]
        age, base = self.age(row, parse_time), self.model["base"]
        if level := self.model.get("level"):
            kept = 1 / (1 + (age / level["half_life"]) ** 4) if level["half_life"] else 0
            base += level["lasting"] + kept * (level["level"] - level["lasting"])
        logit = base + self.model["intercept"]
        for member in self.model["members"]:
            own, weights = member["bias"], member["weights"]
            if member["link"] == "logistic":
                own += sum(x * weights.get(slot, 0) for _, slot, x in features) + base - self.model["base"]
            else:
                variance = member["bias_variance"]
                for at, slot, x in features:
                    r = 1 / (member["priors"][at] + member["precisions"].get(slot, 0))
                    prior_mean = member["prior_means"][at] if "coefficients" in member else 0
                    term = x * r * (weights.get(slot, 0) + member["priors"][at] * prior_mean)
                    own, variance = own + term, variance + x * x * r
                    if "coefficients" in member:
                        (a, b, c), (d, e), u = member["coefficients"][at], member["fresh_coefficients"][at], clip(x, 1)
                        freshness = 1 / (1 + age / member["fresh_age"])
                        logit += (a + d * freshness) * (term - x * member["centres"][at])
                        logit += b * u * member["ratios"].get(slot, 0)
                        logit += (c + e * freshness) * abs(u) * member["novelties"].get(slot, 1)
                if "coefficients" in member:
                    own += base / (6.48 + 0.385 * base * base) ** 0.25
                p = NormalDist().cdf(clip(own / math.sqrt(1 + variance), 5.2))
                own = math.log(p / (1 - p))
            logit += member["share"] * (clip(own, 16) - base)
        return 1 / (1 + math.exp(-clip(logit + self.passing(features, age, logit), 16)))

    def age(self, row, parse_time):
        clock = self.model.get("clock", {"column": None, "default_age": 0})
        if not (cell := tidy(row.get(clock["column"], ""))):
            return clock["default_age"]
        time = parse_time(cell)
        return abs(time.replace(tzinfo=time.tzinfo or UTC).timestamp() - clock["now"])

    def passing(self, features, age, logit):
        slots, total = {None: 0} | {at: slot for at, slot, _ in features}, 0
        for part in self.model.get("passing", []):
            if (slot := slots[part["field"]] % part["size"]) in part["means"]:
                k = math.exp(-part["rate"] * max(self.model["clock"]["elapsed"] + age - part["times"][slot], 0))
                total += k * part["means"][slot] + k * k * part["variances"][slot] * math.tanh(logit / 2) / 2
        return total
