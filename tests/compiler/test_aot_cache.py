import os

import pytest

from torchbgs.compiler.aot_cache import find_kernel, store_kernel


@pytest.mark.parametrize("suffix", [".so", ".json"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-2], lambda data: b"1" + data[1:], None]
)
def test_a_damaged_entry_is_deleted(tmp_path, suffix, damage):
    kernel_path = store_kernel(tmp_path / "key", True, b"kernel", ".so")
    assert find_kernel(tmp_path / "key", []) == kernel_path
    path = kernel_path.with_suffix(suffix)
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    assert find_kernel(tmp_path / "key", []) is None
    assert not list(tmp_path.glob("key/*.json"))


def test_least_recently_used_kernels_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr("torchbgs.compiler.aot_cache.MAX_CACHE_BYTES", 350)
    for index, key in enumerate("abc"):
        os.utime(store_kernel(tmp_path / key, True, bytes(100), ".so"), (index, index))
    find_kernel(tmp_path / "a", [])
    store_kernel(tmp_path / "d", True, bytes(100), ".so")
    assert [key for key in "abcd" if list((tmp_path / key).iterdir())] == ["a", "c", "d"]
