import hashlib

import pytest

import nove
from nove.errors import ArgumentError


def test_weights_are_downloaded_once_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    nove.save({"w": nove.ones(2)}, file := tmp_path / "net.pth")
    load, digest = nove.hub.load_state_dict_from_url, hashlib.sha256(file.read_bytes()).hexdigest()
    with pytest.raises(ArgumentError, match="check_hash"):
        load(file.as_uri(), check_hash=True)
    with pytest.raises(nove.CorruptFileError, match="SHA256"):
        load(file.as_uri(), check_hash=True, file_name="net-00000000.pth")
    file = file.rename(tmp_path / f"net-{digest[:8]}.pth")
    assert load(file.as_uri(), check_hash=True, progress=False)["w"].tolist() == [1, 1]
    file.unlink()
    assert nove.utils.model_zoo.load_url(file.as_uri())["w"].tolist() == [1, 1]
    assert [each.name for each in tmp_path.glob("home/hub/checkpoints/*")] == [file.name]
