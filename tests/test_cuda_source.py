"""What can be known of the CUDA code without a GPU."""

import numpy as np
import pytest
from backends import cuda_source_built_for_the_host

from openvoxel.raster.cuda import compile_kernels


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
    assert resources.keys() == {
        "render",
        "render_surface",
        "lift",
        "shade",
        "gradient",
        "descend",
        "integrate",
    } | {f"{step}_gaussians" for step in ("project", "pair", "render", "lift")}
    assert all(0 < registers <= 128 and spilt == 0 for registers, spilt in resources.values()), resources
