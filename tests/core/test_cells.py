from collections import Counter

import numpy as np

from odavg_stream.core.cells import CellTable


def test_random_additions_and_rollbacks_match_a_counter():
    rng = np.random.default_rng(0)
    table, expected = CellTable(2), Counter()
    for _ in range(300):
        keys = rng.integers(0, 40, (rng.integers(20), 2), np.uint64) << np.uint64(58)
        size = len(table)
        ids = table.add_keys(keys)
        if rng.random() < 0.4:
            table.add_counts(ids, np.full(len(ids), -1))
            table.truncate(size)
        else:
            expected.update(map(tuple, keys.tolist()))
        assert list(map(tuple, table.keys.tolist())) == list(expected)
        assert table.counts.tolist() == list(expected.values())
        assert (table.find_ids(keys) >= 0).tolist() == [tuple(k) in expected for k in keys.tolist()]
