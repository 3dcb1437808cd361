import contextlib
import hashlib
import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pooch
import pytest
import safetensors.torch
import torch

from xforced import InputError
from xforced.networks import registry
from xforced.networks.model import Model, build_network
from xforced.networks.tensorfile import MODEL_FORMAT as FORMAT


@pytest.fixture(scope="module")
def model():
    network = build_network("paper", {"degrees": 30, "pad_time": True})
    return Model(network, "mine", "precipitation", "mm day-1", 0.25, {"seed": 3})


@pytest.fixture(scope="module")
def content(model):
    return model.to_bytes()


@pytest.fixture
def server(content, tmp_path, monkeypatch):
    """Serves the model at /whole, half of it at /short, and breaks off halfway at /dropped."""
    monkeypatch.setenv("XFORCED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            body = content if self.path in ("/whole", "/busy") else content[: len(content) // 2]
            self.send_response(404 if self.path == "/absent" else 503 if requests == ["/busy"] else 200)
            self.send_header("Content-Length", str(len(content if self.path == "/dropped" else body)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}", requests=requests)
        http.shutdown()


def test_a_saved_model_comes_back_the_same(model, tmp_path):
    path = model.save(tmp_path / "new" / "mine.safetensors")
    loaded = registry.load(path)
    for name in ("name", "architecture", "quantity", "units", "scale", "provenance", "sha256"):
        assert getattr(loaded, name) == getattr(model, name)
    assert loaded.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert loaded.to_bytes() == path.read_bytes()
    assert list(path.parent.iterdir()) == [path]


def test_a_model_loads_once_until_its_file_changes(model, tmp_path):
    path = model.save(tmp_path / "mine.safetensors")
    reference = pickle.loads(pickle.dumps(registry.resolve(path)))
    assert len(pickle.dumps(reference)) < 500
    assert registry.load(reference) is registry.load(str(path))
    Model(model.network, "second", model.quantity, model.units).save(path)
    assert registry.load(path).name == "second"


def test_an_unsaved_model_reaches_a_worker(model):
    assert registry.load(pickle.loads(pickle.dumps(registry.resolve(model)))).sha256 == model.sha256


def test_the_default_ships_with_its_hash():
    default = registry.load()
    assert default is registry.load(registry.DEFAULT)
    assert default.sha256 == registry.shipped()[registry.DEFAULT]
    assert (default.quantity, default.units) == ("surface_temperature", "K")


def test_a_download_is_cached_for_offline_use(model, server):
    address = f"{server.url}/whole#sha256={model.sha256}"
    registry.resolve(address)
    assert registry.load(address).name == "mine"
    assert server.requests == ["/whole"]


def test_a_busy_server_is_asked_again_and_a_shared_cache_stays_shared(model, server, tmp_path):
    (folder := tmp_path / "cache" / "models").mkdir(parents=True)
    folder.chmod(0o755)
    assert registry.load(f"{server.url}/busy#sha256={model.sha256}").name == model.name
    assert server.requests == ["/busy"] * 2
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o644]


def test_a_damaged_cache_is_fetched_again(model, server, tmp_path):
    address = f"{server.url}/whole#sha256={model.sha256}"
    registry.resolve(address)
    next((tmp_path / "cache").rglob("*.safetensors")).write_bytes(b"damaged")
    assert registry.load(address).name == "mine"
    assert len(server.requests) == 2


def test_a_doi_is_followed(model, server, monkeypatch):
    archive = SimpleNamespace(download_url=lambda file_name: f"{server.url}/{file_name}")
    monkeypatch.setattr(
        pooch.downloaders, "doi_to_repository", lambda doi, **_: {"10.0000/example": archive}[doi]
    )
    assert registry.load(f"doi:10.0000/example/whole#sha256={model.sha256}").name == "mine"


@pytest.mark.parametrize(
    ("page", "right_hash", "message"),
    [
        ("short", True, "does not match"),
        ("dropped", True, "Could not fetch"),
        ("absent", True, "404"),
        ("whole", False, "does not match"),
    ],
)
def test_a_bad_download_is_refused_and_not_kept(model, server, tmp_path, page, right_hash, message):
    with pytest.raises(InputError, match=message):
        registry.load(f"{server.url}/{page}#sha256={model.sha256 if right_hash else '0' * 64}")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_url_needs_a_hash(server):
    with pytest.raises(InputError, match="Give the SHA-256"):
        registry.load(f"{server.url}/whole")
    assert not server.requests


def test_files_and_downloads_past_the_limit_are_refused(model, server, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "MAX_FILE_BYTES", 1000)
    for source in (model.save(tmp_path / "mine"), f"{server.url}/whole#sha256={model.sha256}"):
        with pytest.raises(InputError, match="over the limit"):
            registry.load(source)


def test_a_path_is_checked_against_its_hash(model, tmp_path):
    with pytest.raises(InputError, match=f"has SHA-256 {model.sha256}"):
        registry.load(f"{model.save(tmp_path / 'mine')}#sha256={'0' * 64}")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=f"no model file.*{registry.DEFAULT}"):
        registry.load("xforced-tas-0")


def test_an_absent_device_is_named(model):
    with pytest.raises(InputError, match="'cuda:99' cannot be used"):
        registry.load(model, "cuda:99")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: pickle.dumps({"weights": 1}), "not a safetensors file"),
        (lambda content: b"\xff" * 7 + b"\x7f" + content[8:], "damaged"),
        (lambda content: safetensors.torch.save({"a": torch.ones(1)}), "not an xforced model"),
        (
            lambda content: safetensors.torch.save({}, {"xforced_model": json.dumps({"format_version": 3})}),
            "format 3.*Upgrade",
        ),
    ],
)
def test_damaged_and_foreign_files_are_named(content, damage, message):
    with pytest.raises(InputError, match=f"^file.*{message}"):
        Model.from_bytes(damage(content), "file")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architecture": "os:system"}, "architecture must be one of"),
        ({"config": {"degrees": 1e-4}}, "do not fit"),
        ({"config": {"degrees": 10**9}}, "out of range"),
        ({"config": {"degrees": 0}}, "not a usable model"),
        ({"config": {"colour": "red"}}, "colour"),
        ({"architecture": "unet", "config": {}}, "do not fit"),
        ({"scale": -1}, "malformed"),
        ({"units": None}, "malformed"),
    ],
)
def test_false_metadata_is_refused_before_memory_is_spent(content, change, message):
    header, weights = FORMAT.decode(content, "file")
    with pytest.raises(InputError, match=message):
        Model.from_bytes(FORMAT.encode(header | change, weights), "file")


def test_weights_that_are_not_finite_are_refused(content):
    header, weights = FORMAT.decode(content, "file")
    with pytest.raises(InputError, match="not finite"):
        Model.from_bytes(FORMAT.encode(header, weights | {"stderr": weights["stderr"] / 0}), "file")
