"""Plant known noise in an Avazu-shaped log.

python -m bench.planting sample_logs/noisy_avazu_like.csv
"""

import sys
from pathlib import Path

from tests.simulators.planting import Planted, simulated

if __name__ == "__main__":
    log = Planted(simulated(6000, 0.17, 4), seed=4)
    log.bots(range(6000), 0.95, share=0.03, number=2)
    log.feed(range(4500, 5100), 0)
    log.write(Path(sys.argv[1]))
