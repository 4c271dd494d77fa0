import hashlib
import http.server
import io
import os
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from superpoint_ros import Extractor
from superpoint_ros.models import downloads
from superpoint_ros.models.model import Model

pytest.importorskip("torch", reason="needs the train extra")
import safetensors.torch
import torch
from support.checkpoints import forward, make_random_state_dict


@pytest.mark.parametrize(
    ("family", "file", "wrap", "grid"),
    [
        ("magicleap", "w.pth", lambda state: state, "lightglue"),
        ("magicleap", "legacy.pth", lambda state: state, "lightglue"),
        ("huggingface", "model.safetensors", lambda state: state, "lightglue"),
        ("rpautrat", "w.pth", lambda state: state, "centred"),
        (
            "rpautrat",
            "w.ckpt",
            lambda s: {"epoch": 3, "state_dict": {f"model.{k}": v for k, v in s.items()}},
            "centred",
        ),
    ],
)
def test_an_imported_model_computes_what_the_checkpoint_does(superpoint, tmp_path, frames, family, file, wrap, grid):
    state = make_random_state_dict(family)
    save = safetensors.torch.save_file if family == "huggingface" else torch.save
    if file == "legacy.pth":
        save = partial(torch.save, _use_new_zipfile_serialization=False)
    save(
        {name: tensor.clone() for name, tensor in state.items()} if family == "huggingface" else wrap(state),
        tmp_path / file,
    )
    assert superpoint("models", "import", tmp_path / file, "-o", tmp_path / "m.onnx")[0] == 0
    model = Model(str(tmp_path / "m.onnx"))
    assert model.metadata.descriptor_grid == grid
    for actual, expected in zip(model(frames[0]), forward(state, family, frames[0]), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_checkpoint_never_runs(superpoint, tmp_path, is_zip):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(
        make_random_state_dict("magicleap") | {"extra": Payload()},
        tmp_path / "w.pth",
        _use_new_zipfile_serialization=is_zip,
    )
    status, text = superpoint("models", "import", tmp_path / "w.pth", "-o", tmp_path / "m.onnx")
    assert status == 1
    assert "would run code" in text
    assert [file.name for file in tmp_path.iterdir()] == ["w.pth"]


@pytest.mark.parametrize("length", [0, 20, 1000, -1])
def test_a_truncated_non_zip_checkpoint_is_an_error(superpoint, tmp_path, length):
    torch.save(make_random_state_dict("magicleap"), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    (tmp_path / "w.pth").write_bytes(file.getvalue()[:length])
    status, text = superpoint("models", "import", tmp_path / "w.pth", "-o", tmp_path / "m.onnx")
    assert status == 1
    assert "cannot import" in text


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server, whose small weights stand in for the published ones."""
    torch.save(make_random_state_dict("magicleap"), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    data = file.getvalue()
    hashes = {
        "magicleap": {"sha256": hashlib.sha256(data).hexdigest()},
        "rpautrat": {"git_blob": hashlib.sha1(f"blob {len(data)}\0".encode() + data).hexdigest()},
    }
    for name, published in downloads.PUBLISHED.items():
        monkeypatch.setitem(downloads.PUBLISHED, name, replace(published, **hashes[name]))
        (tmp_path / "www" / published.path).parent.mkdir(parents=True)
        (tmp_path / "www" / published.path).write_bytes(data)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "--mirror", f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_non_commercial_weights_download_only_with_consent(superpoint, mirror, frames):
    status, text = superpoint("models", "download", "magicleap", *mirror)
    assert status == 1
    assert "non-commercial" in text
    assert "GET" not in text
    assert superpoint("models", "download", "magicleap", "--accept-licence", *mirror)[0] == 0
    assert Extractor("magicleap")(frames[0]).descriptors.shape[1] == 48
    assert superpoint("models")[1].count("not downloaded") == 1


def test_a_damaged_download_leaves_nothing_in_the_cache(superpoint, mirror, tmp_path):
    file = tmp_path / "www" / downloads.PUBLISHED["rpautrat"].path
    content = file.read_bytes()
    file.write_bytes(content[:-9])
    assert "does not have the expected hash" in superpoint("models", "download", "rpautrat", *mirror)[1]
    assert not list(tmp_path.glob("cache/**/*.onnx"))
    file.write_bytes(content)
    assert superpoint("models", "download", "rpautrat", *mirror)[0] == 0
