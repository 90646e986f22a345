"""What can be known of the CUDA code without a GPU."""

import numpy as np
import pytest
from backends import cuda_source_built_for_the_host

from openvoxel.raster import cuda
from openvoxel.raster.cuda import Compiled, cached_cubin, compile_kernels, kernel_names


@pytest.mark.parametrize("addresses", [1, 3, 32, 1000])
def test_a_warp_writes_each_address_once_with_the_exact_sum(addresses):
    random = np.random.default_rng(addresses)
    rows, values = random.integers(0, addresses, 32), random.integers(-(2**57), 2**57, 32)
    sums, expected = np.zeros((2, addresses), np.int64)
    np.add.at(expected, rows, values)
    writes = cuda_source_built_for_the_host().add_as_one_warp(sums.ctypes, rows.ctypes, values.ctypes)
    assert np.array_equal(sums, expected) and writes == len(set(rows))


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_no_kernel_spills_registers(capability):
    pytest.importorskip("cuda.bindings")
    assert compile_kernels(capability).cubin.startswith(b"\x7fELF")
    resources = compile_kernels(capability).resources()
    assert resources.keys() == kernel_names() >= {"render", "descend", "lift_gaussians"}
    assert all(0 < registers <= 128 and spilt == 0 for registers, spilt in resources.values()), resources


def test_plain_atomics_compile_to_other_code():
    pytest.importorskip("cuda.bindings")
    assert len(compile_kernels(90, (cuda.PLAIN_ATOMICS,)).cubin) < len(compile_kernels(90).cubin)


def test_kernels_are_compiled_once_unless_their_file_is_damaged_or_their_source_changes(
    tmp_path, monkeypatch
):
    pytest.importorskip("cuda.bindings")
    made = iter(range(99))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(cuda, "compile_kernels", lambda *_: Compiled(b"%d" % next(made), ""))
    assert (cached_cubin(90), cached_cubin(90)) == (b"0", b"0")
    [file] = tmp_path.rglob("*.cubin")
    file.write_bytes(file.read_bytes()[:-1])
    assert (cached_cubin(90), cached_cubin(90)) == (b"1", b"1")
    assert (cached_cubin(80), cached_cubin(90, ("MACRO",))) == (b"2", b"3")
    monkeypatch.setattr(cuda, "_sources", dict)
    assert cached_cubin(90) == b"4"
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(file))  # no folder to write to
    assert (cached_cubin(90), cached_cubin(90)) == (b"5", b"6")
