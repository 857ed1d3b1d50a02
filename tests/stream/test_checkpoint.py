import enum
import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from odavg_stream import ODAVG, ExactODAVG
from odavg_stream.stream.checkpoint import MAGIC, pack_checkpoint, unpack_checkpoint
from tests.memory import trace_allocations
from tests.stream.streams import as_events, generate_mixed_events, generate_noise, score_learn_each

DATA = Path(__file__).parent / "data"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def model():
    model = ODAVG(buffer_size=64)
    score_learn_each(model, generate_mixed_events(300))
    return model


@pytest.mark.slow
def test_saving_and_loading_every_17_events_changes_no_score(tmp_path):
    events, model, scores = generate_mixed_events(2550), ODAVG(), []
    for start in range(0, len(events), 17):
        model.save(tmp_path / "model")
        model = ODAVG.load(tmp_path / "model")
        scores.extend(score_learn_each(model, events[start : start + 17]))
    uninterrupted = ODAVG()
    np.testing.assert_array_equal(scores, score_learn_each(uninterrupted, events))
    assert model.outliers(50) == uninterrupted.outliers(50)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_parameters_and_names_round_trip():
    names = ["text", 7, np.int64(8), ("a", 1), 2.5, None]
    model = ODAVG(half_life=float("inf"), n_bins=np.int64(5), categorical=[("a", 1)], seed=None)
    events = as_events(generate_noise(200, 6).round(), names)
    score_learn_each(model, events)
    loaded = ODAVG.from_bytes(model.to_bytes())
    assert loaded._get_params() == model._get_params()
    assert loaded.explain_one(events[0]) == model.explain_one(events[0])


def test_an_unserializable_name_is_rejected_and_the_old_file_is_kept(model, tmp_path):
    model.save(tmp_path / "model")
    model.learn_one({enum.Enum("Sensor", "LEFT").LEFT: 1.0})
    with pytest.raises(ValueError, match=r"Sensor\.LEFT"):
        model.save(tmp_path / "model")
    assert ODAVG.load(tmp_path / "model").n_learned == 300


def test_a_truncated_or_altered_file_is_rejected(model):
    data = model.to_bytes()
    for at in [*range(60), *range(60, len(data), 997), len(data) - 1]:
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]:
            with pytest.raises(ValueError, match="checkpoint"):
                ODAVG.from_bytes(damaged)


def test_another_format_kind_or_newer_version_is_rejected(model, tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(model))
    with pytest.raises(ValueError, match="not an odavg_stream checkpoint"):
        ODAVG.load(tmp_path / "pickled")
    with pytest.raises(ValueError, match="holds ODAVG, not ExactODAVG"):
        ExactODAVG.from_bytes(model.to_bytes())
    with pytest.raises(ValueError, match=r"version 4.*upgrade"):
        ODAVG.from_bytes(MAGIC + b"\x04" + model.to_bytes()[len(MAGIC) + 1 :])


@pytest.mark.parametrize("version", [1, 2])
def test_invalid_contents_with_a_valid_checksum_are_rejected(model, version):
    data = (DATA / "odavg-v1.ckpt").read_bytes() if version == 1 else model.to_bytes()
    fields, arrays = unpack_checkpoint(data, "ODAVG")
    # Version 1 holds some statistics that are no longer used.
    used = set(arrays) if version == 2 else {"entries", "masses", "numbers", "live", "sketch"}
    changes = [{name: arrays[name][:-1]} for name in used - {"arrivals"}]
    floats = [name for name in used if arrays[name].dtype.kind == "f"]
    changes += [{name: np.full_like(arrays[name], np.inf)} for name in floats]
    changes += [{"masses": -arrays["masses"]}, {"entries": arrays["entries"] * np.nan}]
    checkpoints = [pack_checkpoint("ODAVG", fields, arrays | change) for change in changes]
    checkpoints += [pack_checkpoint("ODAVG", fields | {name: "x"}, arrays) for name in fields]
    checkpoints += [
        pack_checkpoint("ODAVG", fields | change, arrays)
        for change in ({"labels": []}, {"merged": 9**99})
    ]
    for kind in b'"|O8"', b'"<U2"':
        body = data[:-32].replace(b'"<f8"', kind)
        checkpoints.append(body + hashlib.sha256(body).digest())
    for data in checkpoints:
        with pytest.raises(ValueError):
            ODAVG.from_bytes(data)


@pytest.mark.slow
def test_any_altered_number_is_rejected_or_harmless(model):
    fields, arrays = unpack_checkpoint(model.to_bytes(), "ODAVG")
    rng, events, rejected_count = np.random.default_rng(0), generate_mixed_events(110, seed=1), 0
    for name in [*arrays] * 12:
        altered = arrays[name].copy()
        values = [0, -1, 70, 2**40] + [np.nan, 1e38, 1e-40] * (altered.dtype.kind == "f")
        altered.flat[rng.integers(altered.size)] = values[rng.integers(len(values))]
        try:
            loaded = ODAVG.from_bytes(pack_checkpoint("ODAVG", fields, arrays | {name: altered}))
        except ValueError:
            rejected_count += 1
            continue
        assert np.isfinite(score_learn_each(loaded, events)).all(), name
        assert loaded.outliers(5) and loaded.explain_one(events[0])
    assert rejected_count > len(arrays)


def test_memory_on_loading_depends_on_contents_not_parameters():
    model = ODAVG(n_bins=4096, buffer_size=16_384, remerge_every=100_000)
    model.learn_one(dict.fromkeys(range(10_000), 1.0))
    data = model.to_bytes()
    with trace_allocations():
        assert ODAVG.from_bytes(data).n_learned == 1
        assert tracemalloc.get_traced_memory()[1] < 50 * len(data)
    fields, arrays = unpack_checkpoint(data, "ODAVG")
    fields["parameters"]["remerge_every"] = 10**12
    with pytest.raises(ValueError, match="remerge_every"):
        ODAVG.from_bytes(pack_checkpoint("ODAVG", fields, arrays))


@pytest.mark.integration
def test_feature_statistics_are_equal_with_compiled_and_with_cached_kernels(tmp_path):
    script = (
        "import numpy as np\n"
        "from odavg_stream.stream.features import FeatureStatistics\n"
        "features = FeatureStatistics()\n"
        "features.add_columns([False] * 20)\n"
        "features.learn_events(np.random.default_rng(0).normal(size=(999, 20)), 1.0, 0.0, 0, 999)\n"
        "print(features.history.tolist())"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled, cached = (
        subprocess.check_output([sys.executable, "-c", script], env=env) for _ in range(2)
    )
    assert compiled == cached


@posix_only
@pytest.mark.integration
@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_save_that_fails_midway_leaves_the_previous_file(model, tmp_path, handler):
    path = tmp_path / "model"
    model.save(path)
    script = (
        "import resource, signal, sys\n"
        "from odavg_stream.saving import write_atomically\n"
        f"signal.signal(signal.SIGXFSZ, signal.{handler})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "with write_atomically(sys.argv[1]) as file: file.write(bytes(100_000))"
    )
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True)
    assert run.returncode == (-signal.SIGXFSZ if handler == "SIG_DFL" else 1)
    assert path.read_bytes() == model.to_bytes()


@posix_only
@pytest.mark.parametrize("exists", [False, True])
def test_saving_keeps_a_link_and_makes_the_file_private(model, tmp_path, exists):
    if exists:
        (tmp_path / "real").touch(0o644)
    (tmp_path / "link").symlink_to("real")
    model.save(tmp_path / "link")
    assert (tmp_path / "real").read_bytes() == model.to_bytes()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["odavg-v1.ckpt", "odavg-v2.ckpt"])
def test_a_stored_fixture_loads_and_continues(name):
    """Every later release must pass this with the files as they are."""
    model = ODAVG.load(DATA / name)
    assert (model.n_learned, model.buffer_size, model.categorical) == (301, 64, ("port",))
    anomaly = {"load": 90.0, "status": "failed", "port": "22"}
    assert model.outliers(1)[0][::2] == (200, anomaly)
    assert 0.8 < model.score_one({"load": 10, "status": "ok", "port": 443}) < 1.5
    reasons = {reason.feature: reason.expected for reason in model.explain_one(anomaly)}
    assert (reasons["status"], reasons["load"]) == ("ok", pytest.approx(10, abs=1.5))

    copy = ODAVG.from_bytes(model.to_bytes())
    events = [
        {"load": 10 + z, "status": "ok", "port": 443} for z in generate_noise(3000)[:, 0].tolist()
    ]
    scores = score_learn_each(model, events)
    np.testing.assert_array_equal(score_learn_each(copy, events), scores)
    assert np.median(scores) < 1.3 and model.score_one(anomaly) > scores.max()


def test_a_version_1_model_whose_flag_lost_its_scale_recovers():
    """The file has seen 200,500 events of N(30, 2), N(120, 8) and a flag in 0.1% of them."""
    model = ODAVG.load(DATA / "odavg-v1-flag.ckpt")
    X = generate_noise(5000) * [2, 8, 0] + [30, 120, 0]
    X[::1000, 2] = 1
    assert model.n_learned == 200_500
    assert model.score_one({0: 30, 1: 400, 2: 0}) > model.score_learn_many(X).max()
