"""Incident groups and peers: pages for each cause on simulated fleets, and what they cost."""

import argparse
import gc
import time
from collections import Counter, defaultdict

import numpy as np

from odavg_stream import Monitor
from odavg_stream.training.fleets import FEATURES, START_TIME, simulate_fleet

LATE_SECONDS = 1800  # after the end of a fault, in which an incident is still attributed to it
INTERVAL = 300
WARM_UP_ROUNDS, TIMED_ROUNDS = 60, 12  # a round is one event of each key


def find_cause(record, causes):
    """Return the index of the latest cause that explains an open record, or None."""
    seconds, feature = record.time.timestamp(), record.reasons[0].feature
    for index, cause in reversed(list(enumerate(causes))):
        is_inside = cause.start <= seconds <= cause.end + LATE_SECONDS
        is_symptom = (
            cause.kind == "silence" if record.kind == "silence" else feature in cause.features
        )
        if is_inside and is_symptom and record.labels.get("host") in cause.hosts:
            return index
    return None


def count_pages(fleet, key_names):
    """Return the counts of one run. A page is a group id, even if its group is merged later."""
    monitor, groups = Monitor(), set()
    monitor.subscribe_groups(groups.add)
    result = monitor.observe_many(fleet.table, key_names, "time", features=FEATURES, advance=True)
    records = [record for record in result.incidents if record.event == "open"]
    causes = {record.id: find_cause(record, fleet.causes) for record in records}
    pages = defaultdict(set)
    for record in records:
        pages[causes[record.id]].add(record.group_id)
    other_pages = pages.pop(None, set()).difference(*pages.values())
    cause_counts = [
        len({causes[member] for member in group.members} - {None})
        for group in groups
        if not group.merged_into
    ]
    return Counter(
        causes=len(fleet.causes),
        found=len(pages),
        incidents=len(records),
        pages=sum(map(len, pages.values())),
        groups=sum(count > 0 for count in cause_counts),
        merges=sum(count > 1 for count in cause_counts),
        false_peers=sum(r.kind == "peer" and causes[r.id] is None for r in records),
        other_pages=len(other_pages),
    )


def measure_pages(args):
    print(f"{args.fleets} fleets of 33 hosts and 8 days, from seed {args.seed}")
    print("| key | causes | found | incidents | pages a cause | wrong merges ", end="")
    print("| false peer incidents | other pages a fleet |")
    for names in ["service", "zone", "host"], ["service", "zone", "host", "pod"]:
        seeds = range(args.seed, args.seed + args.fleets)
        counts = sum((count_pages(simulate_fleet(seed), names) for seed in seeds), Counter())
        print(
            f"| {names[-1]} | {counts['causes']} | {counts['found']} | {counts['incidents']:,} "
            f"| {counts['pages'] / counts['found']:.2f} "
            f"| {counts['merges'] / counts['groups']:.1%} | {counts['false_peers']} "
            f"| {counts['other_pages'] / args.fleets:.1f} |",
            flush=True,
        )


class Feed:
    """Like keys of one feature, which take turns."""

    def __init__(self, key_count, peer_by):
        self.monitor, self._rng = Monitor(peer_by=peer_by), np.random.default_rng(0)
        self._now = float(START_TIME)
        self.keys = [f"host-{index}" for index in range(key_count)]

    def run_rounds(self, round_count, is_bulk, level=50.0):
        """Return the events for each second of CPU time."""
        times = self._now + INTERVAL * np.arange(1, round_count + 1)
        values = self._rng.normal(level, 1, (round_count, len(self.keys)))
        self._now, monitor = times[-1], self.monitor
        keys, row_times = self.keys * round_count, times.repeat(len(self.keys))
        started_at = time.process_time()
        if is_bulk:
            rows = values.reshape(-1, 1)
            monitor.observe_many(rows, keys, row_times, features=["cpu"], advance=True)
        else:
            for now, row in zip(times.tolist(), values.tolist(), strict=True):
                monitor.advance(now)
                for key, value in zip(self.keys, row, strict=True):
                    monitor.observe({"cpu": value}, key, now)
        return values.size / (time.process_time() - started_at)


def measure_phases(key_count, peer_by):
    """Return the rate in each phase, by its name and whether the calls are bulk calls."""
    gc.collect()
    feed, rates = Feed(key_count, peer_by), {}
    feed.run_rounds(WARM_UP_ROUNDS, True)
    for is_bulk in False, True:
        rates["steady", is_bulk] = feed.run_rounds(TIMED_ROUNDS, is_bulk)
    for is_bulk in False, True:
        rates["all open an incident", is_bulk] = feed.run_rounds(3, is_bulk, 500.0 * (1 + is_bulk))
        feed.run_rounds(20, True)
    for is_bulk in False, True:
        feed.keys = [f"{key}-new" for key in feed.keys]
        rates["all are replaced", is_bulk] = feed.run_rounds(6, is_bulk)
    return rates


def measure_rates(args):
    measure_phases(30, None)  # loads the kernels
    sizes = max(args.keys // 4, 10), args.keys
    print(f"Events a second of CPU time, with one from each key every {INTERVAL} s")
    print(f"| phase | call | {sizes[0]:,} keys | {sizes[1]:,} keys | peers off | ratio |")
    small, large = (measure_phases(size, None) for size in sizes)
    for (phase, is_bulk), rate in measure_phases(args.keys, "off").items():
        own = large[phase, is_bulk]
        print(
            f"| {phase} | `{'observe_many' if is_bulk else 'observe'}` "
            f"| {small[phase, is_bulk]:,.0f} | {own:,.0f} | {rate:,.0f} | {own / rate:.2f} |"
        )


def main():
    parts = {"pages": measure_pages, "rates": measure_rates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--fleets", type=int, default=12)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--keys", type=int, default=10_000)
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
