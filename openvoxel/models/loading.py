"""Chooses the device and the number type, and loads pretrained weights."""

from __future__ import annotations

import ctypes
import gc
import hashlib
import logging
import platform
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from openvoxel.errors import SetupError
from openvoxel.messages import Message
from openvoxel.progress import Progress

log = logging.getLogger(__name__)
SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")  # in one file, or in shards
WEIGHT_FILES = (*SAFETENSORS, "pytorch_model.bin", "open_clip_config.json")


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise SetupError(f"there is no device {name!r}.", "Use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise SetupError(
            f"{name} is not available: torch finds {gpus} CUDA devices.", Message("Pass {option:device=cpu}.")
        )
    return device


def choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is several times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = cpu_has("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


def cpu_has(feature: str) -> bool:
    """Our oldest torch tells only through private functions. One that drops them gets float32."""
    return getattr(torch.cpu, f"_is_{feature}_supported", bool)()


def describe_machine(device: torch.device) -> str:
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    processor = f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{processor}, {torch.get_num_threads()} threads{gpu}, torch {torch.__version__}"


def release_memory() -> None:
    """Frees a model that lingers in a reference cycle, in torch's cache, or between glibc's live blocks."""
    gc.collect()
    torch.cuda.empty_cache()
    trim_heap()


def trim_heap() -> None:
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    """glibc, looked for once: where there is none, Python searches its own executable for it."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def is_downloaded(name: str) -> bool:
    """Whether a model's weights are in this folder, or in the cache under this name."""
    return file_at_hand(name, WEIGHT_FILES) is not None


def file_at_hand(name: str, files: Collection[str]) -> Path | None:
    """The first of a model's ``files`` that takes no download."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return next(filter(Path.exists, (Path(name) / file for file in files)), None)
    try:
        paths = (try_to_load_from_cache(name, file) for file in files)
        return next((Path(path) for path in paths if isinstance(path, str)), None)
    except ValueError:  # no name on the hub
        return None


def cache_file(weights: Path, variant: object, suffix: str) -> Path:
    """Where to keep what was computed from these weights: in Hugging Face's cache, beside the models."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    identity = f"{weights.resolve()} {weights.stat().st_mtime_ns} {variant}"
    return Path(HF_ASSETS_CACHE, "openvoxel", hashlib.sha256(identity.encode()).hexdigest() + suffix)


@dataclass(frozen=True)
class Loader:
    """Reads pretrained models from a folder or from the hub's cache, and downloads what that lacks."""

    device: torch.device
    progress: Progress
    scene: Path | None = None
    unvouched: Collection[str] = ()  # names that only that scene folder gives, which may be a stranger's
    stock: Collection[
        object
    ] = ()  # faster forms that are not to be used, so as to test or time the stock code
    _noted: set[str] = field(default_factory=set, init=False, compare=False)

    @property
    def dtype(self) -> torch.dtype:
        return choose_dtype(self.device)

    def check_source(self, name: str) -> None:
        """A scene may name a model that the user has. It may neither bring one nor have one fetched."""
        if self.scene is None or name not in self.unvouched:
            return
        if Path(name).is_dir() and Path(name).resolve().is_relative_to(self.scene.resolve()):
            raise SetupError(
                f"{self.scene} brings its own model, {name}.", "If you trust it, move it out and link to it."
            )
        if not is_downloaded(name):
            raise SetupError(
                f"{self.scene} names the model {name}, which is not on this machine.",
                f"If you trust it, get it with `hf download {name}`.",
            )

    def autocast(self) -> torch.autocast:
        """Keeps coordinates and sums in float32, which bfloat16 weights alone would not."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def model(
        self,
        kind: Any,
        name: str,
        dtype: torch.dtype | str | None = None,
        *,
        safetensors: bool = True,
        **options: Any,
    ) -> Any:
        """Without ``safetensors``, an older model's torch file will do, of which only tensors are read."""
        options |= {"dtype": dtype or self.dtype, "use_safetensors": safetensors or None}
        return self._whole(kind, name, **options).to(self.device)

    def large_model(self, kind: Any, name: str) -> Any:
        """Loads straight onto the device. Where no one GPU is named, accelerate spills what does not fit."""
        release_memory()
        spills = self.device.type == "cuda" and self.device.index is None
        placement = "sequential" if spills else self.device
        return self._whole(kind, name, dtype=self.dtype, device_map=placement, use_safetensors=True)

    def _whole(self, kind: Any, name: str, **options: Any) -> Any:
        start = time.monotonic()
        model, report = self.pretrained(kind, name, output_loading_info=True, **options)
        # transformers would fill these with random numbers and go on.
        if report["missing_keys"]:
            raise SetupError(f"{name} is not a {kind.__name__}.", "Check the `models` settings.")
        log.info(
            "Loaded %s as %s in %s, in %.1f s", name, kind.__name__, model.dtype, time.monotonic() - start
        )
        return model.eval()

    def pretrained(self, kind: Any, name: str, **options: Any) -> Any:
        """``kind.from_pretrained``, which asks the network only for what the cache lacks."""
        self.check_source(name)
        options["trust_remote_code"] = False
        if kind.__name__ == "AutoTokenizer" and not Path(name).is_dir():
            # Where the cache lacks this file, transformers guesses the tokenizer's kind, and may guess wrong.
            self.file(name, "tokenizer_config.json")
        with blamed_on(name):
            try:
                with _quietly(bars=False):
                    return _with_vocabulary(kind.from_pretrained(name, local_files_only=True, **options))
            except (OSError, ValueError, TypeError, ImportError):  # the last if it would convert a file
                if Path(name).is_dir():
                    raise
                self._note_download(name)
                with _quietly(bars=True):
                    return _with_vocabulary(kind.from_pretrained(name, **options))

    def file(self, name: str, *choices: str) -> Path:
        """The first of these files that the model has."""
        self.check_source(name)
        if found := file_at_hand(name, choices):
            return found
        with blamed_on(name, Exception):  # a broken download raises whatever the HTTP library does
            if not Path(name).is_dir():
                from huggingface_hub import hf_hub_download
                from huggingface_hub.errors import RemoteEntryNotFoundError

                self._note_download(name)
                for file in choices:
                    with suppress(RemoteEntryNotFoundError):
                        return Path(hf_hub_download(name, file))
            raise FileNotFoundError(f"it has no {choices[0]}")

    def note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self.progress.note(message)

    def _note_download(self, name: str) -> None:
        self.note_once(f"Downloading files of {name} from huggingface.co. This happens once.")


def _with_vocabulary(loaded: Any) -> Any:
    """Where a tokenizer's files are missing, transformers makes one that knows only its control tokens."""
    tokenizer = getattr(loaded, "tokenizer", loaded)
    # Some kinds also know the space.
    if hasattr(tokenizer, "get_added_vocab") and tokenizer.vocab_size <= len(tokenizer.get_added_vocab()) + 1:
        raise FileNotFoundError("its tokenizer's files are missing")
    return loaded


@contextmanager
def blamed_on(name: str, also: type[Exception] = OSError) -> Iterator[None]:
    """Turns an error in reading a model's files into one that names the model."""
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError, also) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise SetupError(
            f"the model {name} did not load ({reason}).",
            "Check its name and the network, or name a folder that holds it in the `models` settings.",
        ) from error


@contextmanager
def _quietly(*, bars: bool) -> Iterator[None]:
    """transformers warns about each of our models, for weights that we leave out on purpose."""
    from transformers.utils import logging as their_log

    verbosity, hide_bars = their_log.get_verbosity(), not bars and their_log.is_progress_bar_enabled()
    their_log.set_verbosity_error()
    if hide_bars:
        their_log.disable_progress_bar()
    try:
        yield
    finally:
        their_log.set_verbosity(verbosity)
        if hide_bars:
            their_log.enable_progress_bar()
