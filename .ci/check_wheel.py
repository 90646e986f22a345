"""Uses an installed wheel's own files. The argument is the folder that it was installed into."""

import sys
from importlib import import_module, resources
from pathlib import Path

from openvoxel.raster.cpu import instruction_sets
from openvoxel.raster.cuda import compile_kernels
from openvoxel.settings import PromptSettings, built_in_prompt, load_profile

site = Path(sys.argv[1]).resolve()
for package in ("openvoxel", "openvoxel.prompts", "openvoxel.configs", "openvoxel.kernels"):
    assert Path(str(resources.files(package))).resolve().is_relative_to(site), package
for name in instruction_sets():
    assert Path(import_module(f"openvoxel.raster._cpu_{name}").__file__).resolve().is_relative_to(site)
import_module("openvoxel.evaluation.scoring")
import_module("openvoxel.viewer.viewer")
assert (resources.files("openvoxel.viewer") / "static/index.html").is_file()
import_module("openvoxel.server.tools")
assert (resources.files("openvoxel.export") / "templates/report.html").is_file()
import_module("openvoxel.batch.dispatch")
import_module("openvoxel.semantics.networks.checkpoints")
assert all(map(built_in_prompt, ("class_templates", "room_classes", "room_kinds")))
assert all(map(load_profile("large").prompts.text, PromptSettings.model_fields))
assert load_profile("paper").group.method == "paper"
assert all(compile_kernels(capability).cubin for capability in (80, 90))
