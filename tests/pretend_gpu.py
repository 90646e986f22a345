"""Keeps a GPU's rules on where tensors are, without one. The work is still done by the CPU."""

from contextlib import contextmanager
from threading import Thread

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from openvoxel.models import loading
from openvoxel.raster import rasterizer
from openvoxel.raster.cpu import CpuLaunch

GPU = torch.device("cuda")
PLACE = {"device": GPU, "is_cpu": False, "is_cuda": True}
READS = {"tolist", "item", "__int__", "__float__", "__bool__", "__index__"}
INDEXING = {"__getitem__", "__setitem__"}  # a GPU's tensor may have the host's as its index


def is_there(tensor):
    return getattr(tensor, "on_pretend_gpu", False)


def device_named(value):
    return str(value).partition(":")[0] if isinstance(value, str | torch.device) else None


def names_the_gpu(value):
    return device_named(value) == "cuda"


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.copies = []  # the number of values in each that the host asked for

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        tensors, leaves = tensors_in((args, kwargs)), tree_leaves((args, kwargs))
        there = any(map(is_there, tensors))
        if name == "__get__" and function.__self__.__name__ in PLACE and there:
            return PLACE[function.__self__.__name__]
        if name in ("numpy", "__array__") and there:
            raise TypeError("can't convert a cuda tensor to numpy")
        if name == "device":
            return function(*args, **kwargs)

        devices = [value for value in leaves if device_named(value) in ("cpu", "cuda")]
        if devices or name == "cpu":
            there = any(map(names_the_gpu, devices))
        elif name == "to":
            there = is_there(tensors[-1])
        elif there and name != "copy_":
            checked = tensors_in((args[0], args[2:])) if name in INDEXING else tensors
            if any(tensor.ndim and not is_there(tensor) for tensor in checked):
                raise RuntimeError(f"{name} got tensors on two devices")
        if tensors and is_there(tensors[0]) and (name in READS or not there):
            self.copies.append(tensors[0].numel())

        args, kwargs = tree_map(lambda value: "cpu" if names_the_gpu(value) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if name in ("to", "cpu", "as_tensor") and tensors and there != is_there(tensors[0]):
            result = result.clone()
        if name != "copy_":
            for tensor in tensors_in(result):
                tensor.on_pretend_gpu = there
        return result


@contextmanager
def pretend_gpu():
    def run_pretending(thread, run=Thread.run):
        with gpu:  # since a mode holds only in the thread that enters it
            run(thread)

    with pytest.MonkeyPatch.context() as patch, PretendGpu() as gpu:
        patch.setattr(Thread, "run", run_pretending)
        patch.setattr(rasterizer, "CudaLaunch", lambda device: CpuLaunch())
        patch.setattr(loading, "choose_dtype", lambda device: torch.float32)
        patch.setattr(torch.cuda, "get_device_name", lambda device: "a pretence")
        for module in ("openvoxel.pipeline.runner", "openvoxel.scene"):
            patch.setattr(f"{module}.choose_device", torch.device)
        yield gpu
