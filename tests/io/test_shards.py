"""A model in several .safetensors files, with a JSON index."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import warploom as wl

WEIGHT_MAP = {"a": "model-1.safetensors", "b": "model-1.safetensors", "c": "more/model-2.safetensors"}


@pytest.fixture
def index(tmp_path):
    """As in a download cache, one shard is a link to elsewhere."""
    folder = tmp_path / "model"
    (folder / "more").mkdir(parents=True)
    save_file({"a": np.float32([1, 2]), "b": np.int8([3])}, tmp_path / "blob")
    (folder / "model-1.safetensors").symlink_to("../blob")
    save_file({"c": np.float16([[4]])}, folder / "more/model-2.safetensors")
    return folder / "model.safetensors.index.json"


@pytest.mark.parametrize("start", ["", "\ufeff\r\n  "])
def test_every_listed_array_loads(index, device, start):
    contents = {"metadata": {"total_size": 11, "weight_map": [None]}, "weight_map": WEIGHT_MAP, "more": [{}]}
    index.write_text(start + json.dumps(contents), encoding="utf-8")
    loaded = wl.load_dict(index, device)
    assert {name: x.tolist() for name, x in loaded.items()} == {"a": [1, 2], "b": [3], "c": [[4]]}
    assert (loaded["c"].dtype, loaded["c"].device) == (wl.float16, device)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("../blob", "outside its folder"),
        ("more/../../blob", "outside its folder"),
        ("{folder}/model-1.safetensors", "outside its folder"),
        ("more/model-2.safetensors", "puts 'b' in more/model-2.safetensors, which lacks it"),
        ("zzz.safetensors", "zzz.safetensors cannot be opened"),
        ("model.safetensors.index.json", "is JSON text"),
        (3, "damaged weight_map"),
        ({}, "damaged weight_map"),
    ],
)
def test_refusals_name_the_cause_and_allocate_nothing(index, file, cause):
    file = file.format(folder=index.parent) if isinstance(file, str) else file
    index.write_text(json.dumps({"weight_map": WEIGHT_MAP | {"b": file}}))
    wl.reset_peak_memory("cpu")
    before = wl.memory_stats("cpu").peak_in_use
    with pytest.raises(wl.FileError, match=cause):
        wl.load_dict(index, "cpu")
    assert wl.memory_stats("cpu").peak_in_use == before


def test_an_index_in_utf16_is_refused_as_that(index):
    index.write_text(json.dumps({"weight_map": WEIGHT_MAP}), "utf-16")
    with pytest.raises(wl.FileError, match="is JSON in UTF-16; save it as UTF-8"):
        wl.load_dict(index, "cpu")
