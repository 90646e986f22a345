"""The GPU check's own code, on the CPU and at its small size."""

import subprocess
import sys
from pathlib import Path

import gpu_check
import gpu_speed
import pytest
from backends import launch_on_host
from pretend_gpu import GPU, pretend_gpu
from timing import Figure

ROOT = Path(__file__).parents[1]
NUMERICAL = {"torch", "numpy", "scipy", "cv2", "PIL", "pydantic", "pydantic_core", "pytest"}
TRANSFORMERS = {"transformers", "tokenizers", "sentencepiece", "safetensors", "huggingface_hub", "filelock"}
WITH_THOSE = {"yaml", "jinja2", "_pytest"}  # which transformers, torch and pytest bring
# Runs a script, and prints what the files of this checkout imported meanwhile, apart from each other.
WATCHED = """
import builtins, os, runpy, sys
root, imported, plain = sys.argv.pop(1), set(), builtins.__import__
own = tuple(os.path.join(root, folder) for folder in ("openvoxel", "benchmarks", "tests"))
def watched(name, globals=None, locals=None, fromlist=(), level=0):
    module = plain(name, globals, locals, fromlist, level)
    if str((globals or {}).get("__file__")).startswith(own):
        is_own = str(getattr(sys.modules[name], "__file__", "")).startswith(own)
        imported.add(name if is_own else "other:" + name.partition(".")[0])
    return module
builtins.__import__ = watched
sys.path.insert(0, own[1])
runpy.run_path(sys.argv.pop(1), run_name="__main__")
print(*imported)
"""


def test_every_part_passes_with_only_the_numerical_packages():
    command = [sys.executable, "-c", WATCHED, ROOT, gpu_check.__file__, "--device", "cpu", "--small"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    *_, verdict, imported = result.stdout.splitlines()
    assert verdict == "Passed on cpu, at the small size: tests, kernels, room."
    assert "The stock code runs" not in result.stdout
    others = {name.removeprefix("other:") for name in imported.split() if name.startswith("other:")}
    assert NUMERICAL <= others - sys.stdlib_module_names <= NUMERICAL | TRANSFORMERS | WITH_THOSE
    assert not [name for name in ("viewer", "server", "cli", "batch") if f"openvoxel.{name}" in imported]


def test_the_cuda_source_passes_its_comparisons_and_plain_atomics_are_timed(monkeypatch):
    monkeypatch.setattr(gpu_speed, "launch_for", lambda device: launch_on_host)
    monkeypatch.setattr(gpu_speed.cuda, "CudaLaunch", lambda device, macros: launch_on_host)
    with pretend_gpu():
        figures = [*gpu_speed.figures(GPU, gpu_speed.SMALL)]
    assert not [str(figure) for figure in figures if figure.is_missed]
    assert any(figure.value for figure in figures if figure.work.endswith(": error"))
    assert sum(figure.baseline == "plain atomics" for figure in figures) == 4


@pytest.fixture
def check(cli, monkeypatch):
    monkeypatch.setattr("os.environ", dict(gpu_check.os.environ))
    return lambda options: cli(f"--device cpu {options}", gpu_check.main)


def test_a_missed_target_or_a_crash_fails_it_and_the_other_parts_still_run(check, monkeypatch):
    monkeypatch.setitem(gpu_check.PARTS, "tests", lambda *_: 1 / 0)
    monkeypatch.setitem(gpu_check.PARTS, "kernels", lambda *_: [Figure("a frame", 2.6, "ms", at_most=2.5)])
    monkeypatch.setitem(gpu_check.PARTS, "room", lambda *_: [Figure("a run", 19, "s", at_most=20)])
    status, printed, _ = check("")
    assert status.strip() == "Failed: tests (division by zero); a frame." and "at most 20: met" in printed


@pytest.mark.skipif(sys.platform == "win32", reason="its stand-in is a shell script")
def test_the_sanitizer_must_be_there_and_find_nothing(check, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "compute-sanitizer is not on the PATH" in check("--only sanitizer")[0]
    (program := tmp_path / "compute-sanitizer").write_text('#!/bin/sh\n[ "$2" != memcheck ]\n')
    program.chmod(0o755)
    assert check("--only sanitizer")[0].strip() == "Failed: memcheck's exit status."
