"""Score events in a river pipeline: pick two fields, derive a third, and flag the outliers.

A service's latency follows its load. Three events break that link, with values that are each
ordinary on their own.
"""

import random

import click
from river import anomaly, compose

from odavg_stream import ODAVG


def generate_requests(n: int, faults: set[int]):
    rng = random.Random(0)
    for i in range(n):
        load = rng.uniform(20, 80)
        latency = 2 * load + rng.gauss(0, 3)
        if i in faults:
            load, latency = 25.0, 150.0
        yield {"id": i, "load": load, "latency": latency}


def add_cost(x: dict) -> dict:
    return x | {"cost": x["latency"] / x["load"]}


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(2000), default=20_000, show_default=True)
def main(events: int) -> None:
    faults = {events * tenths // 10 for tenths in (5, 7, 9)}
    # The detector needs no scaler in front. The filter turns its scores into yes or no.
    quantile_filter = anomaly.QuantileFilter(ODAVG(), q=0.999)
    model = compose.Select("load", "latency") | compose.FuncTransformer(add_cost) | quantile_filter

    flagged = []
    for x in generate_requests(events, faults):
        score = model.score_one(x)
        if x["id"] >= 1000 and quantile_filter.classify(score):  # after the quantile's warm-up
            flagged.append((score, x))
        model.learn_one(x)

    print(f"planted faults: {sorted(faults)}")
    print(f"flagged {len(flagged)} of {events:,} events; the highest:")
    for score, x in sorted(flagged, key=lambda pair: -pair[0])[:5]:
        print(f"event {x['id']}: score {score:.1f}, load {x['load']:.0f}, {x['latency']:.0f} ms")


if __name__ == "__main__":
    main()
