import onlinectr
from bench.openrtb import simulate


def test_raw_bid_requests_do_nearly_as_well_as_fields_extracted_by_hand():
    raw, by_hand = zip(*simulate(30_000), strict=True)

    def loss(rows, **options):
        return onlinectr.fit(rows, holdout_last=10_000, bits=20, **options).summary["holdout"]["logloss"]

    # The bench allows 0.5% on a longer log. A short one has fewer rows to show which tokens are noise.
    assert loss(raw) < 1.01 * loss(by_hand) < 0.97 * loss(raw, categorical="device.ua,site.page")
