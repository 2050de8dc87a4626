import pandas as pd
import pytest

import onlinectr


@pytest.fixture(scope="session")
def frame(sample):
    return pd.read_csv(sample)


@pytest.fixture(scope="session")
def fitted(sample):
    """Tests must not train it."""
    return onlinectr.fit(sample, bits=16)
