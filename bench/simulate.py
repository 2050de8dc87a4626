"""Write a simulated ten-day click log of any size, whose true click probabilities are known.

python -m bench.simulate --rows 1_000_000 --out log.csv --truth log.truth
python -m bench.simulate --shape criteo --rate 0.005 --rows 1_000_000_000 | onlinectr fit
"""

import sys
from pathlib import Path

import click

from tests.simulators.shapes import SHAPES
from tests.simulators.simulation import FORMS, Simulation


@click.command(help=__doc__.splitlines()[0], context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1, 2**32), default=1_000_000)
@click.option("--shape", type=click.Choice(list(SHAPES)), default="avazu")
@click.option("--rate", type=click.FloatRange(1e-5, 0.5), default=0.17, help="The share of rows that are clicked.")
@click.option("--seed", default=0)
@click.option("--form", type=click.Choice(FORMS), default="log", help="vw is Vowpal Wabbit's text format.")
@click.option("--start", type=click.IntRange(0), default=0, help="Leave out this many rows at the start.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--truth", type=click.Path(dir_okay=False, path_type=Path), help="Write the probabilities, as float32.")
def main(form: str, start: int, out: Path | None, truth: Path | None, **settings: object) -> None:
    simulation = Simulation(**settings)
    if out:
        simulation.write(out, form, start)
    else:
        sys.stdout.buffer.writelines(simulation.text(form, start))
    if truth:
        with truth.open("wb") as side:
            side.writelines(rows.probabilities for rows in simulation.chunks(start))


if __name__ == "__main__":
    main()
