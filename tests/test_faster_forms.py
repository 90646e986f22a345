"""A faster form is used where it agrees with the stock code, and gives way where it does not."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from openvoxel.errors import SetupError
from openvoxel.models import registry, smolvlm
from openvoxel.models.cpu import forms, int8, shared_prefix
from openvoxel.models.cpu.forms import FORMS, FasterForm
from openvoxel.models.loading import Loader
from openvoxel.models.protocols import Question
from openvoxel.models.registry import ModelRegistry
from openvoxel.progress import Progress
from openvoxel.settings import ModelSettings

FORM = FasterForm("the doubler", "segmenter", 0.01)


class Notes(Progress):
    def __init__(self):
        self.heard = []

    def note(self, message):
        self.heard.append(message)


@pytest.fixture
def loader(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("openvoxel.models.loading.choose_dtype", lambda device: torch.float32)
    monkeypatch.setattr(forms, "release_memory", lambda: None)  # a collection takes longer than a test
    return Loader(torch.device("cpu"), Notes())


@pytest.fixture
def name(tmp_path):
    (tmp_path / "model.safetensors").touch()
    return str(tmp_path)


def doubled(values):
    return 2 * values


def nearly_doubled(values):
    return 2.01 * values


def chosen(name, loader, fast, stock=lambda: doubled):
    return FORM.or_stock(name, loader, fast, stock, lambda form: form(torch.ones(3)))


def missing():
    raise AttributeError("no such operator\nand a long trace")


@pytest.mark.parametrize(
    ("fast", "reason"),
    [
        (missing, "(AttributeError: no such operator)"),
        (lambda: lambda values: missing(), "no such operator"),
        (lambda: lambda values: 2.1 * values, "differs by 0.05"),
        (lambda: lambda values: values * torch.nan, "differs by nan"),
        (lambda: lambda values: 2 * values[:1], "shape"),
    ],
)
def test_a_broken_form_gives_way_with_one_note_and_is_tried_again(name, loader, fast, reason):
    assert chosen(name, loader, fast) is chosen(name, loader, fast) is doubled
    [note] = loader.progress.heard
    assert "the doubler" in note and reason in note and reason in FORM.state(name, loader)
    assert chosen(name, loader, lambda: nearly_doubled) is nearly_doubled


def test_a_verdict_spares_the_stock_code_until_a_library_changes(name, loader, monkeypatch):
    assert FORM.state(name, loader).startswith("not yet")
    chosen(name, loader, lambda: nearly_doubled)
    assert chosen(name, loader, lambda: nearly_doubled, stock=missing) is nearly_doubled
    assert FORM.state(name, loader).startswith("agrees") and not loader.progress.heard
    with monkeypatch.context() as patch:
        patch.setattr(forms.metadata, "version", lambda package: "99")
        assert chosen(name, loader, lambda: torch.neg) is doubled
    assert chosen(name, loader, missing) is doubled


def test_a_cache_that_cannot_be_written_only_costs_time(name, loader, tmp_path):
    (tmp_path / "cache").touch()
    assert chosen(name, loader, lambda: nearly_doubled) is nearly_doubled and not loader.progress.heard


def test_the_doctor_lists_a_form_that_gave_way(name, loader, cli, monkeypatch):
    forms.FOLDED_DECODER.or_stock(name, loader, missing, lambda: 1, torch.ones)
    monkeypatch.setattr("openvoxel.settings.Settings.models_in_use", lambda self: {"models.segmenter": name})
    assert "folded mask decoder: gave way to the stock code (AttributeError" in cli("doctor --device cpu")[1]


class Adapter:
    def __init__(self, *arguments):
        pass


@pytest.fixture
def models(loader, monkeypatch):
    monkeypatch.setattr("openvoxel.models.sam.Sam", Adapter)
    monkeypatch.setattr(registry, "suits_int8", lambda device: True)
    return ModelRegistry(loader)


def test_an_embedder_is_shared_by_its_roles_and_kept_until_it_is_released(models):
    kept = weakref.ref(models.image_embedder("a"))
    assert kept() is models.image_embedder("a") is models.region_embedder("a")
    assert kept() not in (models.image_embedder("b"), models.image_embedder("a", int8=True))
    models.release()
    assert kept() is None


def test_a_segmenter_displaces_the_embedders_and_is_not_kept(models):
    embedder, segmenter = weakref.ref(models.image_embedder("a")), models.segmenter("b", 512)
    assert embedder() is None and segmenter is models.segmenter("b", 512)
    segmenter = weakref.ref(segmenter)
    assert segmenter() is None


def test_a_kept_adapter_is_not_handed_to_a_scene_that_may_not_name_it(models, name, tmp_path):
    models.image_embedder(name)
    models.loader = replace(models.loader, scene=tmp_path, unvouched=[name])
    with pytest.raises(SetupError, match="brings its own model"):
        models.image_embedder(name)


@pytest.fixture(scope="module")
def tiny_smolvlm(tmp_path_factory):
    """SmolVLM's processor on a few random layers, in which every token of a prompt sways the reply."""
    name, folder = ModelSettings().describer, tmp_path_factory.mktemp("smolvlm")
    config = AutoConfig.from_pretrained(name)
    widths = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config.vision_config.update(widths | {"initializer_range": 0.2, "image_size": 128})
    config.text_config.update(widths | {"initializer_range": 0.2, "num_key_value_heads": 1, "head_dim": 16})
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config, dtype=torch.float32).save_pretrained(folder)
    side = {"longest_edge": 128}
    AutoProcessor.from_pretrained(name, size=side, max_image_size=side, image_seq_len=4).save_pretrained(
        folder
    )
    return str(folder)


NOISE = [*np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)]
QUESTIONS = [Question("What is this?", "It is a"), Question("What colour has this thing?", "Its colour is")]
ASKED = [QUESTIONS, [], QUESTIONS[1:]]


@pytest.mark.models
def test_a_shared_prefix_says_what_generate_does_whatever_the_batch(tiny_smolvlm, loader, monkeypatch):
    monkeypatch.setattr(smolvlm, "_SENTENCE_ENDS", tuple("est"))  # so that replies end at different steps
    stock = smolvlm.SmolVlm(tiny_smolvlm, replace(loader, stock=FORMS), False)
    seen = smolvlm.SmolVlm(tiny_smolvlm, loader, False).look(NOISE)
    assert isinstance(seen.decode, shared_prefix.SharedPrefix)
    seen.ask([[], QUESTIONS, []], 2)  # which must leave no trace
    replies = seen.ask(ASKED, 9)
    assert replies == stock.look(NOISE).ask(ASKED, 9) and len({*replies[0], *replies[2]}) == 3

    # The stock decoder's prompt is that of transformers' own processor.
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTIONS[0].text}]}]
    prompt = f"{stock._processor.apply_chat_template(chat, add_generation_prompt=True)} It is a"
    inputs = stock._processor(text=prompt, images=NOISE[:1], return_tensors="pt")
    tokens = stock._model.generate(**inputs, max_new_tokens=9, do_sample=False)[
        0, inputs.input_ids.shape[1] :
    ]
    assert stock._processor.decode(tokens).strip().startswith(replies[0][0])


@pytest.mark.models
@pytest.mark.skipif(not int8.suits_int8(torch.device("cpu")), reason="8 bits are not used on this processor")
def test_a_describer_whose_forms_broke_says_what_the_stock_one_does(tiny_smolvlm, loader, monkeypatch):
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", lambda *arguments: missing())
    monkeypatch.setattr(shared_prefix, "_PICTURE", 1)  # the second question passes for a part of the picture
    stock, broken = (
        smolvlm.SmolVlm(tiny_smolvlm, own, True) for own in (replace(loader, stock=FORMS), loader)
    )
    assert broken.look(NOISE).ask(ASKED, 3) == stock.look(NOISE).ask(ASKED, 3)
    first, second = loader.progress.heard
    assert "8-bit layers" in first and "no such operator" in first and "it replies" in second
