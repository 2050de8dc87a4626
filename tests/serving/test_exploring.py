import numpy as np

import onlinectr
from tests.simulators.exploring import clicks


def test_ranking_by_the_samples_earns_more_clicks_where_new_ads_keep_arriving():
    greedy, sampled = (sum(clicks(seed, 12_000, explore) for seed in range(2)) for explore in (False, True))
    assert sampled > 1.02 * greedy


def test_a_new_user_moves_known_ads_together_and_a_new_ad_by_itself():
    rows = [{"click": int(n % 7 < n % 5), "user": f"u{n % 50}", "ad": f"a{n % 2}"} for n in range(5000)]
    model, ads = onlinectr.fit(rows, bits=16), [{"ad": "a0"}, {"ad": "a1"}, {"ad": "new"}]
    draws = [model.explore({"user": "new"}, ads, seed) for seed in range(1000)]
    logits = np.array([np.log(one.samples / (1 - one.samples)) for one in draws]).T
    assert np.allclose(logits.var(axis=1), draws[0].variances, rtol=0.15)
    assert np.corrcoef(logits)[0, 1] > 0.95 > np.corrcoef(logits)[0, 2]
