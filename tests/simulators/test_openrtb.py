import onlinectr
from tests.simulators.openrtb import simulate


def test_raw_bid_requests_do_nearly_as_well_as_fields_extracted_by_hand():
    raw, by_hand = zip(*simulate(30_000), strict=True)

    def loss(rows, **options):
        return onlinectr.fit(rows, holdout_last=10_000, bits=20, **options).summary["holdout"]["logloss"]

    # Tokens win back most of what whole values lose. The bench checks the last half percent, on a longer log.
    best, whole = loss(by_hand), loss(raw, categorical="device.ua,site.page")
    assert whole > 1.05 * best
    assert loss(raw) - best < (whole - best) / 5
