import random

import pytest


@pytest.fixture(scope="session")
def requests():
    """Labelled rows with every kind of column. `user`, `agent`, `tags` and `time` belong to a request's context."""
    draw = random.Random(0)
    rows = []
    for n in range(2600):
        site, ad = draw.randrange(8), draw.randrange(12)
        rows.append(
            {
                "click": int(draw.random() < 0.1 + 0.5 * ((site + ad) % 3 == 0)),
                "time": f"2024-03-{1 + n // 300:02} {n // 13 % 24:02}h",
                "user": {"site": f"s{site}", "age": draw.choice([None, 18, 25.5, 70])},
                "agent": f'Mozilla/5.0 ({draw.choice(["Linux", "iPhone", "Windows NT"])}) é "b{draw.randrange(30)}"',
                "tags": [f"t{draw.randrange(9)}" for _ in range(draw.randrange(4))],
                "ad": ad,
                "price": round(draw.expovariate(0.1), 2),
                "position": 1 + n % 3,
                "slots": [{"size": f"z{draw.randrange(5)}"} for _ in range(draw.randrange(1, 4))],
            }
        )
    return rows
