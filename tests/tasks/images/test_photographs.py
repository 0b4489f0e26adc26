"""From photographs to captions, with tiny encoders made here."""

import shutil
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from typer.testing import CliRunner

from nas_altcalc import InputError, caption, evaluate, prepare, train
from nas_altcalc.cli import app
from nas_altcalc.files.writing import read_json
from nas_altcalc.tasks.captioning.attention_picture import draw_attention
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images.photo_encoder import PhotoEncoder, matching_encoder, new_encoder
from nas_altcalc.tasks.images.photos import encode_photos, open_photo, photos_in
from tests.support import tiny

COLOURS = ["red", "green", "blue"]
SVG = "{http://www.w3.org/2000/svg}"
LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
PATCHES = LAYERS | {"image_size": 16, "patch_size": 4}
CONFIGS = {
    "vit": lambda: transformers.ViTConfig(**PATCHES),
    "resnet": lambda: transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic"),
    "clip": lambda: transformers.CLIPConfig(vision_config=PATCHES, text_config=LAYERS, projection_dim=4),
    "bert": lambda: transformers.BertConfig(**LAYERS, vocab_size=10),
}


def save_encoder(folder, kind="vit", seed=0):
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(CONFIGS[kind]()).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 16, "image_mean": 0.5, "image_std": [0.2, 0.2, 0.3]}')
    return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Plain-coloured photographs, their data file, and a model that has learnt to name the colours."""
    folder = tmp_path_factory.mktemp("photographs")
    (photos := folder / "photos").mkdir()
    rows = ["image,caption,split"]
    for number in range(21):
        photo = Image.new("RGB", (20 + number, 20), colour := COLOURS[number % 3])
        photo.putpixel((number, 9), (90, 90, 90))  # or all of one colour would be copies
        photo.save(photos / f"{number}.png")
        rows.append(f"{number}.png,A {colour} wall,{'train' if number < 15 else 'val' if number < 18 else 'test'}")
    (folder / "captions.csv").write_text("\n".join(rows))
    encoder = save_encoder(folder / "encoder")

    def run(out, **options):
        options = {"images": photos, "encoder": encoder, "word_threshold": 0} | options
        prepare(folder / "captions.csv", out, **options)
        return open_dataset(out)

    def fit(data, out):
        training = {"epochs": 1, "steps_per_epoch": 80, "batch_size": 15, "learning_rate": 0.03, "dropout": 0}
        return train(tiny(training=training), out, data=data).folder

    dataset = run(folder / "data.h5", grid=2)
    model = fit(dataset.name, folder / "model")
    return SimpleNamespace(photos=photos, encoder=encoder, prepare=run, fit=fit, dataset=dataset, model=model)


def test_photographs_go_from_a_folder_to_captions(made, tmp_path):
    assert (made.dataset.regions_per_image, made.dataset.feature_size) == (5, 8)
    Image.new("RGB", (50, 90), "blue").save(new := tmp_path / "new.jpg")
    assert caption(made.model, new) == [{"image_id": str(new), "caption": "a blue wall"}]

    evaluate(made.model, out=tmp_path / "results.json")
    each_alone = {result["image_id"]: result["caption"] for result in caption(made.model, made.photos)}
    in_one_batch = read_json(tmp_path / "results.json")
    assert [result["caption"] for result in in_one_batch] == [f"a {colour} wall" for colour in COLOURS]
    assert all(each_alone[str(made.photos / row["image_id"])] == row["caption"] for row in in_one_batch)


def test_the_commands_do_the_same(made, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    inputs = "--captions", made.photos.with_name("captions.csv"), "--images", made.photos, "--encoder", made.encoder
    assert "15 train" in run("prepare", *inputs, "--grid", 2, "--word-threshold", 0, "-o", tmp_path / "data.h5")
    assert open_dataset(tmp_path / "data.h5").digest == made.dataset.digest
    assert run("caption", made.model, made.photos / "1.png") == f"{made.photos / '1.png'}\ta green wall\n"


def test_attention_is_drawn_for_each_word(made, tmp_path):
    caption(made.model, made.photos / "0.png", attention=tmp_path)
    picture = ElementTree.parse(tmp_path / "0.png.svg")
    assert [text.text for text in picture.iter(f"{SVG}text")] == ["a", "red", "wall"]
    assert [len(mask) for mask in picture.iter(f"{SVG}mask")] == [1 + 5] * 3


def test_the_attended_cell_is_the_one_lit(made):
    top_right = np.array([[0, 0, 1.0, 0, 0]])
    picture = ElementTree.fromstring(
        draw_attention(made.photos / "0.png", ["<&>"], top_right, made.dataset.encoder.boxes)
    )
    lit = [rect.attrib for rect in picture.iter(f"{SVG}rect") if float(rect.get("fill-opacity", 0))]
    assert [(rect["x"], rect["y"], rect["width"]) for rect in lit] == [("100.0", "0.0", "100.0")]


@pytest.mark.parametrize(("kind", "size"), [("vit", None), ("vit", 24), ("resnet", 128), ("clip", None)])
def test_regions_follow_the_photograph_row_by_row(tmp_path, kind, size):
    encoder = new_encoder(save_encoder(tmp_path, kind), grid=2, image_size=size)
    side = encoder.settings.image_size
    pixels = np.zeros((2, side, side, 3), np.uint8)
    pixels[1, : side // 2, side // 2 :, 0] = 255
    plain, marked = encoder.encode(pixels).astype(float)
    assert np.abs(marked - plain).sum(1)[1:].argmax() == 1


def test_features_made_elsewhere_need_an_encoder_or_features(made, tmp_path):
    splits = [made.dataset.split(name) for name in made.dataset.sizes]
    features = {id_: split.regions.of_image(n) for split in splits for n, id_ in enumerate(split.ids)}
    np.savez(file := tmp_path / "features.npz", **features)
    elsewhere = {"images": None, "features": file}
    model = made.fit(made.prepare(tmp_path / "data.h5", **elsewhere, encoder=None).name, tmp_path / "model")
    photo = made.photos / "19.png"
    with pytest.raises(InputError, match=r"--encoder, or .* --features"):
        caption(model, photo)
    expected = [{"image_id": str(photo), "caption": "a green wall"}]
    assert caption(model, photo, encoder=made.encoder) == caption(model, photo, features=file) == expected
    assert len(caption(model, features=file)) == 21
    np.save(tmp_path / "wide.npy", np.ones((5, 9)))
    with pytest.raises(InputError, match="size 9, but the model was trained on size 8"):
        caption(model, features=tmp_path / "wide.npy")
    with pytest.raises(InputError, match="no boxes"):
        caption(model, photo, features=file, attention=tmp_path)
    assert made.prepare(tmp_path / "named.h5", **elsewhere).encoder == made.dataset.encoder


def test_a_moved_encoder_is_accepted_and_other_weights_are_not(made, tmp_path):
    moved, other = shutil.copytree(made.encoder, tmp_path / "moved"), save_encoder(tmp_path / "other", seed=1)
    assert caption(made.model, made.photos / "0.png", encoder=moved)[0]["caption"] == "a red wall"
    with pytest.raises(InputError, match="does not give the features"):
        caption(made.model, made.photos / "0.png", encoder=other)
    with pytest.raises(InputError, match="encoded otherwise"):
        evaluate(made.model, data=made.prepare(tmp_path / "data.h5", encoder=other, grid=2).name)


def test_extraction_resumes_once_a_broken_photograph_is_fixed(made, tmp_path, monkeypatch):
    photos = shutil.copytree(made.photos, tmp_path / "photos")
    for name in ("3.png", "4.png"):
        (photos / name).write_bytes((photos / name).read_bytes()[:50])
    with pytest.raises(InputError, match=r"(?s)3\.png.*4\.png"):
        made.prepare(tmp_path / "data.h5", images=photos, grid=2)
    assert not (tmp_path / "data.h5").exists()

    shutil.copytree(made.photos, photos, dirs_exist_ok=True)
    batches, encode = [], PhotoEncoder.encode
    monkeypatch.setattr(
        PhotoEncoder, "encode", lambda self, pixels: batches.append(len(pixels)) or encode(self, pixels)
    )
    resumed = made.prepare(tmp_path / "data.h5", images=photos, grid=2).split("train")
    assert batches == [1, 2]  # the test pattern, and the two that were broken
    np.testing.assert_allclose(resumed.features(range(15))[0], made.dataset.split("train").features(range(15))[0], 2e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".nas-altcalc", "data.h5", "photos"]


def test_a_copied_photograph_is_not_trained_on(made, tmp_path):
    photos = shutil.copytree(made.photos, tmp_path / "photos")
    shutil.copy(photos / "20.png", photos / "2.png")
    assert made.prepare(tmp_path / "data.h5", images=photos, grid=2).split("train").ids == [
        f"{number}.png" for number in range(15) if number != 2
    ]


def test_an_interrupted_extraction_is_not_resumed_with_other_settings(made, tmp_path):
    def interrupt(stage, done, total):
        if stage == "Encoding photographs" and done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        made.prepare(tmp_path / "data.h5", grid=2, image_size=32, progress=interrupt)
    assert made.prepare(tmp_path / "data.h5", grid=2).digest == made.dataset.digest


def test_an_unusable_encoder_is_explained(made, tmp_path, monkeypatch):
    cases = {
        "no encoder folder": {"encoder": tmp_path / "absent"},
        "Cannot load the encoder": {"encoder": made.photos},
        "does not turn a photograph": {"encoder": save_encoder(tmp_path / "bert", "bert")},
        "too few for a grid of 5": {"grid": 5},
        "Cannot use the device": {"device": "abacus"},
        "holds no photographs": {"images": made.encoder},
    }
    for message, options in cases.items():
        with pytest.raises(InputError, match=message):
            made.prepare(tmp_path / "data.h5", **options)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="pip install pillow transformers"):
        made.prepare(tmp_path / "data.h5")


@pytest.mark.parametrize(
    ("stored", "kind", "shown"),
    [
        (Image.new("L", (2, 2), 128), "jpeg", (128, 128, 128)),
        (Image.new("I;16", (2, 2), 0x8000), "png", (128, 128, 128)),
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "jpeg", (255, 0, 0)),
        (Image.new("RGBA", (2, 2), (255, 0, 0, 128)), "png", (255, 127, 127)),
        (Image.new("RGB", (2, 2), "blue").quantize(), "gif", (0, 0, 255)),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)).quantize(), "png", (255, 255, 255)),
    ],
    ids=["grey", "16-bit", "cmyk", "rgba", "palette", "transparent-palette"],
)
def test_every_colour_mode_looks_as_in_a_viewer(tmp_path, stored, kind, shown):
    stored.save(tmp_path / "photo", kind)
    assert open_photo(tmp_path / "photo").getpixel((0, 0)) == pytest.approx(shown, abs=2)


def test_a_rotated_photograph_is_set_upright(tmp_path):
    upright = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3))
    (exif := Image.Exif())[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_array_equal(open_photo(tmp_path / "photo.png"), upright)


@pytest.mark.slow
def test_dinov2_named_for_flickr8k_gives_its_features(real_data):
    try:
        transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    except OSError:
        pytest.skip("facebook/dinov2-small cannot be downloaded")
    encoder = matching_encoder("facebook/dinov2-small", size=384, regions=10, image_size=210)
    with np.load(real_data / "flickr8k" / "features.npz") as stored:
        expected = dict(zip(stored["ids"], stored["features"], strict=True))
    for photo, values in encode_photos(encoder, photos_in(real_data / "flickr8k" / "images")[:2]):
        np.testing.assert_allclose(values, expected[photo.name], atol=0.05)
