"""A simulated OpenRTB log whose signal lies in the user agent, the URL's path and the segments."""

import math
import random
from collections.abc import Iterator
from typing import Any

import onlinectr

SYSTEMS = {
    "windows": "Windows NT 10.0; Win64; x64",
    "mac": "Macintosh; Intel Mac OS X 10_{minor}_{patch}",
    "linux": "X11; Linux x86_64",
    "android": "Linux; Android {minor}; SM-G{model}",
    "iphone": "iPhone; CPU iPhone OS {minor}_{patch} like Mac OS X",
    "ipad": "iPad; CPU OS {minor}_{patch} like Mac OS X",
}
CHROME = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{major}.0.{build}.{patch} Safari/537.36"
BROWSERS = {
    "chrome": CHROME,
    "edge": CHROME + " Edg/{major}.0.{model}.{patch}",
    "samsung": CHROME + " SamsungBrowser/{minor}.0",
    "safari": "AppleWebKit/605.1.15 (KHTML, like Gecko) Version/{minor}.{patch} Safari/{build}.1",
    "firefox": "Gecko/20100101 Firefox/{major}.{patch}",
}
VERSIONS = {"major": (100, 125), "minor": (11, 17), "patch": (0, 9), "build": (4000, 6400), "model": (900, 999)}
SECTIONS = [
    "news",
    "sport",
    "finance",
    "travel",
    "food",
    "autos",
    "health",
    "games",
    "style",
    "tech",
    "weather",
    "homes",
    "jobs",
    "music",
    "film",
    "science",
]
SITES, SEGMENTS, WORDS = 200, 300, 3000

Row = dict[str, Any]


def simulate(rows: int, seed: int = 0) -> Iterator[tuple[Row, Row]]:
    """Each bid request, with the row that a person would extract from it."""
    draw = random.Random(seed)
    effect = {name: draw.gauss(0, 0.5) for name in (*SYSTEMS, *BROWSERS, *SECTIONS)}
    effect |= {f"s{segment}": draw.gauss(0, 0.35) for segment in range(SEGMENTS)}

    def popular(size: int) -> int:
        return int(size ** draw.random()) - 1

    for number in range(rows):
        system, browser, section = draw.choice(list(SYSTEMS)), draw.choice(list(BROWSERS)), draw.choice(SECTIONS)
        versions = {name: draw.randint(*bounds) for name, bounds in VERSIONS.items()}
        agent = f"Mozilla/5.0 ({SYSTEMS[system]}) {BROWSERS[browser]}".format(**versions)
        domain, slug = f"site{popular(SITES)}.example", "-".join(f"word{popular(WORDS)}" for _ in range(3))
        page = f"https://www.{domain}/{section}/{slug}-{draw.randrange(10**6)}?utm_source=feed{popular(9)}"
        segments = sorted({f"s{popular(SEGMENTS)}" for _ in range(draw.randint(1, 6))})
        logit = -2.2 + sum(effect[name] for name in (system, browser, section, *segments))
        width, floor = draw.choice([300, 320, 728]), round(draw.lognormvariate(0, 1), 2)
        both = {"click": int(draw.random() < 1 / (1 + math.exp(-logit))), "timestamp": 1_709_251_200 + 5 * number}
        request = {
            "id": f"{draw.getrandbits(64):x}",
            "imp": [{"bidfloor": floor, "banner": {"w": width}}],
            "site": {"domain": domain, "page": page},
            "device": {"ua": agent},
            "user": {"data": [{"segment": [{"id": segment} for segment in segments]}]},
        }
        extracted = {"os": system, "browser": browser, "section": section, "segments": segments}
        yield both | request, both | extracted | {"domain": domain, "bidfloor": floor, "w": width}


def losses(rows: int, seed: int = 0, **options: Any) -> tuple[float, float]:
    """The log loss on the last fifth of the rows: of the raw requests, and of the extracted table."""
    raw, by_hand = (
        onlinectr.fit(log, holdout_last=rows // 5, **options).summary["holdout"]["logloss"]
        for log in zip(*simulate(rows, seed), strict=True)
    )
    return raw, by_hand
