"""The command that says what this machine can run."""

from __future__ import annotations

import platform
from collections.abc import Callable
from functools import partial
from importlib import util

import typer

from openvoxel.cli.options import BAD_INPUT, Device, Profile
from openvoxel.cli.terminal import print_table
from openvoxel.cli.wording import COMMAND_LINE
from openvoxel.errors import OpenVoxelError

PACKAGES = ("openvoxel", "torch", "transformers", "fastapi")


def doctor(profile: Profile = None, device: Device = "auto") -> None:
    """Try the back ends, and show which models are here and how to get the others. Uses no network."""
    from importlib import metadata

    import torch

    from openvoxel.capture.sfm.process import pycolmap_state
    from openvoxel.models.cpu.forms import FORMS
    from openvoxel.models.loading import Loader, choose_device, is_downloaded
    from openvoxel.progress import Progress
    from openvoxel.raster.self_test import kernel_self_test
    from openvoxel.settings import DEFAULT_PROFILE, load_profile

    settings, chosen = load_profile(profile or DEFAULT_PROFILE), choose_device(device)
    models, loader, faults = settings.models_in_use(), Loader(chosen, Progress()), []

    def tried(attempt: Callable[[], str]) -> str:
        try:
            return attempt()
        except OpenVoxelError as error:
            faults.append(error)
            return f"FAILS: {error.worded(COMMAND_LINE)}"

    if chosen.type == "cuda":
        gpu = tried(partial(kernel_self_test, chosen))
    elif device == "cpu":
        gpu = "not asked for"
    elif torch.version.cuda:
        gpu = "torch finds no GPU. If there is one from NVIDIA, install its driver"
    else:
        gpu = "this torch has no CUDA. For a GPU from NVIDIA, install a build from pytorch.org"
    rows = [
        ("system", f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"),
        ("packages", ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES)),
        ("CPU kernels", tried(partial(kernel_self_test, torch.device("cpu")))),
        ("CUDA kernels", gpu),
        ("structure from motion", tried(pycolmap_state)),
        ("profile", f"{profile or DEFAULT_PROFILE}, on {chosen} in {loader.dtype}"),
    ]
    for setting, name in models.items():
        remedy = f"is not here. Its first use downloads it, or run `hf download {name}`"
        rows.append((setting, f"{name} {'is here' if is_downloaded(name) else remedy}"))
    for form in FORMS:
        if (model := models.get(f"models.{form.role}")) and (settings.caption.int8 or not form.is_int8):
            rows.append(("faster form", f"{form.name}: {form.state(model, loader)}"))
    if settings.caption.method == "dam":
        rows.append(("Describe Anything", "runs as its own server; name it with --dam-url"))
    extra = "is here" if util.find_spec("open_clip") else "is not here. Run `pip install open_clip_torch`"
    print_table(["what", "state"], [*rows, ("for --backbone mosaic3d", f"open_clip {extra}")])
    if faults:
        raise typer.Exit(BAD_INPUT)
