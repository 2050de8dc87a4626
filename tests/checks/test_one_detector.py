"""With a guard, the noise flags use the guard's change detector."""

from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("run", [(), ("--follow", "--idle-exit", 0)])
def test_spam_after_a_skipped_outage_is_flagged_on_its_own_lines(cli, run):
    rates = np.full(80_000, 0.05)
    rates[20_000:25_000] = 0
    rates[50_000:53_000] = 0.3
    clicks = np.random.default_rng(0).random(len(rates)) < rates
    Path("log.csv").write_text("click,site\n" + "".join(f"{int(y)},s{n % 5}\n" for n, y in enumerate(clicks)))
    result = cli("fit", "log.csv", "--guard", "--learner", "ftrl", "--bits", 8, "--noise-out", "noise.csv", *run)
    assert result.status == 0
    lines = np.loadtxt("noise.csv", delimiter=",", skiprows=1, usecols=1)
    spam = lines[lines > 30_000]
    assert len(spam) > 2500 and 49_500 < spam.min() < spam.max() < 53_500
