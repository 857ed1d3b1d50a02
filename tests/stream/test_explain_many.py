import numpy as np
import pandas as pd

from odavg_stream import ODAVG


def test_explain_many_equals_explain_one():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 2)), columns=["a", "b"])
    frame["kind"] = random.choice(["x", "y"], 500)
    model = ODAVG()
    assert model.explain_many(frame[:2]) == [[], []]
    model.learn_many(frame)
    queries = pd.DataFrame({"kind": ["x", "z", None], "new": 1.0, "b": [9, 0, None], "a": 0.5})
    explanations = model.explain_many(queries)
    assert explanations == [model.explain_one(row) for row in queries.to_dict("records")]
    assert [reasons[0].feature for reasons in explanations] == ["b", "kind", "a"]
