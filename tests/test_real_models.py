"""The adapters against transformers' own ways of calling the models, and the whole program on real models."""

import copy
import json
import os
import shutil
import subprocess
import sys
from itertools import chain

import cv2
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from transformers import (
    AutoModel,
    AutoProcessor,
    AutoTokenizer,
    SiglipConfig,
    SiglipModel,
)

import openvoxel
from openvoxel.cli.main import main
from openvoxel.errors import SetupError
from openvoxel.evaluation.class_scores import Confusion
from openvoxel.evaluation.metrics import mask_iou
from openvoxel.models import loading
from openvoxel.models.cpu.forms import FORMS
from openvoxel.models.cpu.int8 import Int8Linear, suits_int8
from openvoxel.models.cpu.sam_decoder import FoldedDecoder
from openvoxel.models.cpu.text_towers import Bert, ModelFiles, SiglipText
from openvoxel.models.embedders import Siglip, unit_rows
from openvoxel.models.protocols import Question
from openvoxel.models.registry import ModelRegistry
from openvoxel.progress import Progress
from openvoxel.segmentation.crops import crop
from openvoxel.settings import ModelSettings
from openvoxel.synthetic.room import Room
from openvoxel.synthetic.tabletop import Tabletop

pytestmark = pytest.mark.models
NAMES = ModelSettings()
CPU = torch.device("cpu")


class NoFallback(Progress):
    """A faster form that gave way would leave a test comparing the stock code with itself."""

    def note(self, message):
        assert "stock code" not in message


def library(monkeypatch, dtype=torch.float32, **options):
    monkeypatch.setattr(loading, "choose_dtype", lambda device: dtype)
    return ModelRegistry(loading.Loader(CPU, NoFallback(), **options))


@pytest.fixture(scope="module")
def siglip():
    with pytest.MonkeyPatch.context() as patch:
        embedder = library(patch).image_embedder(NAMES.image_embedder)
        whole_pictures(embedder, [np.zeros((8, 8, 3), np.uint8)])  # loads it while float32 is chosen
    return embedder


def whole_pictures(embedder, pictures):
    return embedder.embed_crops(pictures, [np.full(picture.shape[:2], 255, np.uint8) for picture in pictures])


@pytest.fixture(scope="module")
def things():
    """A photo, and the mask and the crop of each thing in it."""
    tabletop = Tabletop.generate()
    shot = tabletop.shoot(tabletop.cameras["test_0"])
    photo = (shot.color * 255).astype(np.uint8)
    masks = {thing.name: shot.ids == number for number, thing in enumerate(tabletop.things, 1)}
    return (
        photo,
        masks,
        {name: photo[np.ix_(mask.any(axis=1), mask.any(axis=0))] for name, mask in masks.items()},
    )


@pytest.mark.parametrize(
    ("name", "side"), [(NAMES.segmenter, 512), (NAMES.segmenter, 1024), ("facebook/sam-vit-base", 512)]
)
def test_sam_finds_the_thing_under_a_point_and_completes_a_piece_of_it(things, monkeypatch, name, side):
    photo, masks, _ = things
    prepared = library(monkeypatch).segmenter(name, side).prepare(photo, (320, 240))
    ball, apple = masks["basketball"][::2, ::2], masks["red apple"][::2, ::2]
    middles = np.array([np.argwhere(mask).mean(axis=0)[::-1] for mask in (ball, apple)])
    for truth, nested in zip((ball, apple), prepared.propose(middles), strict=True):
        assert max(mask_iou(proposal.mask, truth) for proposal in nested) > 85
    corners = np.argwhere(ball)[:, ::-1]
    [boxed] = prepared.enclose(np.array([[corners.min(axis=0), corners.max(axis=0)]]))
    assert mask_iou(boxed.mask, ball) > 85
    piece = ball & (np.arange(240)[:, None] < middles[0, 1] + 15)
    assert mask_iou(prepared.refine(middles[:1], middles[1:], 20.0 * piece - 20.0 * apple), ball) > 75
    if name != NAMES.segmenter:
        return
    # The folded decoder against the stock one, on the same embeddings.
    photos = prepared, copy.copy(prepared)
    photos[1]._decode = prepared._decode_hint
    assert isinstance(prepared._decode, FoldedDecoder)
    points = np.random.default_rng(0).uniform(0, 240, (5, 2))
    boxes = np.array([[[100, 60], [180, 140]], [[20, 100], [90, 200]], [[200, 90], [260, 150]]])
    got, wanted = ([*chain(*photo.propose(points)), *photo.enclose(boxes)] for photo in photos)
    for own, other in zip(got, wanted, strict=True):
        assert (own.mask != other.mask).sum() <= 2 and own.score == pytest.approx(other.score, abs=1e-4)


@pytest.mark.skipif(loading.choose_dtype(torch.device("cpu")) != torch.bfloat16, reason="needs bfloat16")
def test_bfloat16_sees_the_same(things, monkeypatch):
    photo, masks, crops = things
    middle = np.argwhere(masks["basketball"][::2, ::2]).mean(axis=0)[None, ::-1]
    seen = []
    for dtype in (torch.float32, torch.bfloat16):
        models = library(monkeypatch, dtype)
        [nested] = models.segmenter(NAMES.segmenter, 512).prepare(photo, (320, 240)).propose(middle)
        [vector] = whole_pictures(models.image_embedder(NAMES.image_embedder), [crops["red apple"]])
        seen.append((max(nested, key=lambda proposal: proposal.score).mask, vector))
    (mask, vector), (quick_mask, quick_vector) = seen
    assert mask_iou(mask, quick_mask) > 98 and vector @ quick_vector > 0.995


@pytest.mark.skipif(not suits_int8(CPU), reason="8 bits are not used on this processor")
def test_8_bits_see_the_same(things, siglip, monkeypatch):
    pictures, models = [things[2]["red apple"], things[2]["basketball"]], library(monkeypatch)
    full, quick = siglip, models.image_embedder(NAMES.image_embedder, int8=True)
    # Equal vectors would mean that nothing was rounded.
    assert (
        0.99 < (whole_pictures(full, pictures) * whole_pictures(quick, pictures)).sum(axis=1).min() < 0.99999
    )
    assert 0.99 < full.embed_texts(["a ball"])[0] @ quick.embed_texts(["a ball"])[0] < 0.99999
    describer = models.describer(NAMES.describer, int8=True)
    assert isinstance(describer._model.lm_head, Int8Linear)
    question = Question("What colour does this thing have?", "Its colour is")
    [[apple], [ball]] = describer.look(pictures).ask([[question]] * 2, 4)
    assert "red" in apple and ("orange" in ball or "brown" in ball)


def test_siglips_separate_towers_match_the_whole_model(things, siglip):
    texts, pictures = ["banana", "blue mug"], [things[2]["banana"], things[2]["blue mug"]]
    ours = siglip.embed_texts([text.upper() for text in texts]) @ whole_pictures(siglip, pictures).T
    inputs = AutoProcessor.from_pretrained(NAMES.image_embedder)(
        text=texts,
        images=[*map(Image.fromarray, pictures)],
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    with torch.inference_mode():
        whole = AutoModel.from_pretrained(NAMES.image_embedder)(**inputs)
    np.testing.assert_allclose(ours, whole.text_embeds @ whole.image_embeds.T, atol=1e-4)
    assert ours.argmax(axis=1).tolist() == [0, 1]


def test_a_mask_says_which_of_two_things_in_a_crop_is_meant(things, siglip):
    (photo, masks, _), names = things, ["banana", "blue mug"]
    halves = [crop(photo, masks[name]) for name in names]
    pair = np.hstack([cv2.resize(half.picture, (128, 224)) for half in halves])
    left, right = (cv2.resize(half.mask, (128, 224)) for half in halves)
    vectors = siglip.embed_crops([pair] * 2, [np.hstack([left, 0 * right]), np.hstack([0 * left, right])])
    assert (vectors @ siglip.embed_texts(names).T).argmax(axis=1).tolist() == [0, 1]


def test_a_noun_is_embedded_once_and_a_damaged_cache_only_costs_time(siglip, monkeypatch, tmp_path):
    siglip.embed_texts(["kayak"])  # loads it while the usual cache holds its verdict
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    asked, embed = [], Siglip.embed_texts
    monkeypatch.setattr(
        Siglip, "embed_texts", lambda self, texts: (asked.extend(texts), embed(siglip, texts))[1]
    )
    nouns = library(monkeypatch).noun_embedder(NAMES.image_embedder)
    first, second = nouns.embed_texts(["kayak", "oar"]), nouns.embed_texts(["oar", "buoy", "kayak"])
    assert asked == ["kayak", "oar", "buoy"] and np.array_equal(second[[2, 0]], first)
    [file] = tmp_path.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    np.testing.assert_allclose(nouns.embed_texts(["oar"]), first[1:], atol=1e-5)


def test_sentence_embeddings_ignore_padding_and_know_synonyms(monkeypatch):
    embedder = library(monkeypatch).text_embedder(NAMES.text_embedder)
    sofa, couch, other = embedder.embed_texts(
        ["sofa", "couch", "a long sentence about the weather in spring"]
    )
    np.testing.assert_allclose(sofa, embedder.embed_texts(["sofa"])[0], atol=1e-5)
    assert sofa @ couch > sofa @ other + 0.3


ODD_TEXTS = ["Café  crème", "the <eos> and [SEP] [PAD]", "杯子 ☕", " a\tb ", "a word " * 400]


def test_our_bert_gives_what_transformers_own_does(monkeypatch):
    stock, own = (
        library(monkeypatch, stock=forms).text_embedder(NAMES.text_embedder) for forms in (FORMS, ())
    )
    np.testing.assert_allclose(own.embed_texts(ODD_TEXTS), stock.embed_texts(ODD_TEXTS), atol=1e-5)
    assert isinstance(own._encoder, Bert) and not isinstance(stock._encoder, Bert)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(NAMES.image_embedder)


@pytest.mark.parametrize("vocabulary", ["tokenizer.json", "tokenizer.model"])
def test_a_siglip_in_shards_reads_odd_texts_as_transformers_does(
    monkeypatch, tmp_path, tokenizer, vocabulary
):
    tower = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(text_config=tower | {"vocab_size": len(tokenizer)}, vision_config=tower))
    model.save_pretrained(tmp_path, max_shard_size="1MB")
    for file in (vocabulary, "tokenizer_config.json"):
        shutil.copy(hf_hub_download(NAMES.image_embedder, file), tmp_path)
    options = {"padding": "max_length", "max_length": 64, "truncation": True, "split_special_tokens": True}
    tokens = tokenizer([text.lower() for text in ODD_TEXTS], return_tensors="pt", **options).input_ids
    with torch.inference_mode():
        wanted = unit_rows([model.text_model(tokens).pooler_output])
    got = unit_rows([SiglipText(ModelFiles(str(tmp_path), library(monkeypatch).loader), False)(ODD_TEXTS)])
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_folder_without_a_model_or_with_the_wrong_one_is_named(monkeypatch, tmp_path):
    for name in (str(tmp_path), NAMES.text_embedder):
        with pytest.raises(SetupError, match=name):
            whole_pictures(library(monkeypatch).image_embedder(name), [np.zeros((8, 8, 3), np.uint8)])
        with pytest.raises(SetupError, match=name):
            library(monkeypatch).image_embedder(name).embed_texts(["a ball"])


def test_a_model_without_its_tokenizer_is_refused(monkeypatch, tmp_path):
    AutoModel.from_pretrained(NAMES.text_embedder).save_pretrained(tmp_path)
    with pytest.raises(SetupError, match="tokenizer"):
        library(monkeypatch).text_embedder(str(tmp_path)).embed_texts(["a ball"])


def test_a_tokenizer_is_the_models_own_where_the_cache_holds_only_some_files(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for file in ("config.json", "tokenizer.model"):
        hf_hub_download(NAMES.image_embedder, file)
    tokenizer = loading.Loader(CPU, Progress()).pretrained(AutoTokenizer, NAMES.image_embedder)
    assert type(tokenizer).__name__ == "GemmaTokenizer"
    assert [*tmp_path.rglob("tokenizer_config.json")]


@pytest.fixture
def real_cli(monkeypatch, capsys, tmp_path):
    """Runs a command on the real models, and gives its output. A new process would import for seconds."""
    monkeypatch.chdir(tmp_path)

    def cli(command):
        monkeypatch.setattr(sys, "argv", ["openvoxel", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert not stop.value.code and "stock code" not in err, err
        return out

    return cli


def test_from_a_capture_to_answers(tmp_path, real_cli):
    Tabletop.generate(seed=3, views=4, width=480, objects=3).write(tmp_path / "capture")
    assert real_cli("run capture -s table.ovx --set group.max_prompts=24").strip().endswith("scene_map.json")
    report = json.loads(real_cli("eval capture/queries.json -s table.ovx --json"))
    assert report["best_group"]["score"] > 75
    assert report["kinds"]["name"]["score"] > 70
    assert report["kinds"]["description"]["score"] > 45

    scene = openvoxel.run(tmp_path / "capture", tmp_path / "table.ovx")
    assert any("table" in entry.caption.split(",")[0] for entry in scene.objects)
    assert scene.query("a zebra").ids == []
    [table] = scene.query("table").instances
    for wording in ("TABLE", "Tables?", "  the table. ", "\uff54\uff41\uff42\uff4c\uff45"):
        assert scene.query(wording).ids[:1] == table.ids[:1], wording
    offline = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "openvoxel", "query", "table", "-s", scene.path],
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert offline.returncode == 0
    assert " torch\n" in offline.stderr and " transformers\n" not in offline.stderr
    labels = scene.label(["wall", "floor", "table", "chair", "fruit"])
    assert (labels.labels[np.abs(labels.points[:, 2] - 0.72) < 0.005] == 2).mean() > 0.9


def test_a_room_from_depth_alone_to_a_goal(tmp_path, real_cli):
    room = Room.generate(seed=20, views=18, width=240)
    room.write(tmp_path / "capture")
    shutil.rmtree(tmp_path / "capture/images")
    real_cli("build capture -s scene --depth-only")
    points, truth = room.labelled_points()

    def mean_iou(refine):
        settings = {"label.rotations": 3, "label.shifts": 1, "label.refine": refine}
        scene = openvoxel.open(tmp_path / "scene", settings=settings)
        return Confusion.of(truth, scene.label(room.classes).at(points).labels, len(room.classes)).mean_iou

    assert max(65, mean_iou(refine=False)) < mean_iou(refine=True)
    [pose, *_] = openvoxel.open(tmp_path / "scene").goals("bed").poses
    [bed] = [thing for thing in room.things if thing.name == "bed"]
    assert bed.distance_from(np.array(pose.position[:2])) == pytest.approx(0.3, abs=0.08)
