"""A simulated log with position bias.

The system that made the log gave better slots to the ads that it took for better, and it misjudged each a little.
"""

import numpy as np
import pandas as pd

import onlinectr

ADS, SLOTS = 100, 5
WAYS = {"--serve-as position=1": {"serve_as": "position=1"}, "--ignore position": {"ignore": "position"}}


def simulate(seed: int, requests: int) -> tuple[pd.DataFrame, pd.Series]:
    """A week's log, and each ad's true quality. `pctr` is the prediction of the system that made the log."""
    draw, names = np.random.default_rng(seed), np.array([f"ad{ad:02}" for ad in range(ADS)])
    quality = draw.normal(0, 0.5, ADS)
    opinion = quality + draw.normal(0, 0.7, ADS)
    ads = draw.integers(0, ADS, (requests, SLOTS))
    ads = np.take_along_axis(ads, np.argsort(-opinion[ads] + draw.normal(0, 0.5, ads.shape)), axis=1).ravel()
    request, slot = np.divmod(np.arange(len(ads)), SLOTS)
    phone = (draw.random(requests) < 0.6)[request]
    context = 0.8 * phone - 1.4 - 0.6 * slot
    columns = {
        "click": (draw.random(len(ads)) < 1 / (1 + np.exp(-context - quality[ads]))).astype(int),
        "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(request * 7 * 86_400 // requests, "s"),
        "request": request + 1,
        "device": np.where(phone, "phone", "desktop"),
        "ad": names[ads],
        "position": slot + 1,
        "pctr": (1 / (1 + np.exp(-context - opinion[ads]))).round(4),
    }
    return pd.DataFrame(columns), pd.Series(quality, names)


def rank_correlations(seed: int, requests: int) -> dict[str, float]:
    """Spearman's correlation between each ad's prediction and its true quality."""
    log, quality = simulate(seed, requests)
    log, candidates = log[["click", "device", "ad", "position"]], pd.DataFrame({"device": "phone", "ad": quality.index})
    scores = {way: onlinectr.fit(log, **options).predict(candidates) for way, options in WAYS.items()}
    return pd.DataFrame(scores, quality.index).rank().corrwith(quality.rank()).to_dict()
