"""A simulated ad server in which new ads keep arriving."""

import numpy as np

import onlinectr

LIVE_ADS, SITES = 20, 5
ARRIVAL = 500  # requests between two new ads, each of which replaces the oldest
UPDATE = 100  # requests between two updates of the model


def clicks(seed: int, requests: int, explore: bool, **options: object) -> float:
    """The expected clicks on the ads that were shown. Both policies meet the same ads, requests and luck."""
    random = np.random.default_rng(seed)
    appeal, site_logits = random.normal(-3, 0.7, LIVE_ADS + requests // ARRIVAL + 1), random.normal(0, 0.4, SITES)
    sites, luck = random.integers(SITES, size=requests + 1000), random.random(requests + 1000)

    def shown(n: int, ad: int) -> tuple[dict[str, object], float]:
        chance = 1 / (1 + np.exp(-appeal[ad] - site_logits[sites[n]]))
        return context(n) | {"ad": f"a{ad}", "click": int(luck[n] < chance)}, chance

    def context(n: int) -> dict[str, object]:
        return {"site": f"s{sites[n]}", "user": f"u{n}"}  # every user is new

    model = onlinectr.ClickModel(bits=18, categorical="site,user,ad", **options)
    model.learn([shown(requests + n, n % LIVE_ADS)[0] for n in range(1000)])
    total, log = 0.0, []
    for n in range(requests):
        first = n // ARRIVAL
        ads = [{"ad": f"a{ad}"} for ad in range(first, first + LIVE_ADS)]
        scores = model.explore(context(n), ads, seed * requests + n).samples if explore else model.rank(context(n), ads)
        row, chance = shown(n, first + int(scores.argmax()))
        total, log = total + chance, [*log, row]
        if len(log) == UPDATE:
            model.learn(log)
            log = []
    return total
