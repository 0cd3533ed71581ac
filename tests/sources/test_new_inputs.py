"""`session.locate`. Under PCA a place is a linear map of the layer, so equal places mean equal activations."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image, ImageOps
from sklearn.decomposition import PCA
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import explorer
from explorer.base.errors import DataError, ExplorerError
from explorer.data.new_inputs import Drawing
from explorer.data.picture_style import PictureStyle
from explorer.demo import load_digits
from tests.models import Lazy, plain
from tests.view.strokes import DIGITS

NORMALIZE = transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))
EVAL = transforms.Compose([transforms.Resize(12), transforms.CenterCrop(12), transforms.ToTensor(), NORMALIZE])
WORDS = ["the", "film", "was", "good", "bad", "not", "very", "long"]


def net(features, classes=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(features, 8), nn.Dropout(), nn.Linear(8, classes))


def photo(seed, size=(20, 16)):
    cells = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR)


def places(session, inputs, layer="1", **options):
    return session.locate(inputs, layer, "pca", **options)[["x", "y"]].to_numpy()


def assert_placed_as(session, inputs, features, layer="1"):
    """Where scikit-learn's PCA of the rows puts these activations."""
    expected = PCA(2, svd_solver="full").fit(session.activations(layer)).transform(np.asarray(features.detach()))
    assert_allclose(places(session, inputs, layer), expected, atol=2e-4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for at in range(12):
        (root / "abc"[at % 3]).mkdir(exist_ok=True)
        photo(at, (20 + at, 16)).save(root / "abc"[at % 3] / f"{at}.png")
    return root


@pytest.fixture(scope="module")
def digits():
    found = load_digits().subset(slice(60))
    return torch.tensor(found.images[:, None]) / 255, torch.tensor(found.labels), found.images


@pytest.fixture(scope="module")
def on_digits(digits):
    model = net(784, 10)
    return model, explorer.Session(model, digits[:2], class_names=list("abcdefghij"))


def test_tensors_give_a_plain_forward_pass_and_leave_the_model_and_the_generators_alone(on_digits):
    model, session = on_digits
    new = torch.rand(4, 1, 28, 28)
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    model.train()
    found = session.locate(new, "1", "pca")
    assert model.training
    assert not model[1]._forward_hooks
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1], states[2].tolist()) == (random.getstate(), np.random.get_state()[1].tolist())

    features, (confidence, prediction) = plain(model, "1", new)[0], model(new).detach().softmax(1).max(1)
    assert list(found) == ["x", "y", "prediction", "prediction_name", "confidence", "neighbors", "distance", "far"]
    assert found["prediction"].tolist() == prediction.tolist()
    assert found["prediction_name"].tolist() == ["abcdefghij"[at] for at in prediction]
    assert_allclose(found["confidence"], confidence, rtol=1e-5)
    order = torch.cdist(features, torch.tensor(session.activations("1"))).argsort(1)
    assert found["neighbors"].tolist() == order[:, :15].tolist()
    assert_placed_as(session, new, features)


FORMS = {
    "batch": lambda x, y, raw: x,
    "doubles without the channel": lambda x, y, raw: x[:, 0].double().numpy(),
    "list": lambda x, y, raw: list(x),
    "tuple": lambda x, y, raw: tuple(x),
    "pair": lambda x, y, raw: (x, y),
    "a loader's batch": lambda x, y, raw: [x, y],
    "items": lambda x, y, raw: list(zip(x, y.tolist(), strict=True)),
    "dataset": lambda x, y, raw: TensorDataset(x, y),
    "loader": lambda x, y, raw: DataLoader(TensorDataset(x, y), 2, shuffle=True),
    "bytes": lambda x, y, raw: raw,
    "pictures": lambda x, y, raw: map(Image.fromarray, raw),
    "color pictures": lambda x, y, raw: [Image.fromarray(each).convert("RGBA") for each in raw],
    "16 bits": lambda x, y, raw: [Image.fromarray(each.astype(np.uint16) * 257) for each in raw],
    "dataset of pictures": lambda x, y, raw: Lazy(3, lambda at: (Image.fromarray(raw[at]), 0)),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_of_the_data_land_on_their_own_points_in_any_form(on_digits, digits, form):
    session = on_digits[1]
    found = places(session, FORMS[form](*(part[5:8] for part in digits)))
    assert_allclose(found, session.project("1", "pca")[5:8], atol=1e-4)


def test_one_item_is_one_input_and_three_dimensions_have_z(on_digits, digits):
    session = on_digits[1]
    for one in (digits[0][4], digits[2][4], (digits[0][4], 4)):
        found = session.locate(one, "1", "pca", n_components=3)
        assert_allclose(found[["x", "y", "z"]], session.project("1", "pca", n_components=3)[4:5], atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "no inputs"),
        (None, "either the new inputs"),
        (7, "cannot place a int"),
        (torch.zeros(3, 30, 30), r"are float32\[1, 28, 28\], and this is float32\[3, 30, 30\]"),
        ("a sentence", "there is no file 'a sentence'"),
        (__file__, "as a picture"),
    ],
)
def test_bad_inputs_are_refused(on_digits, inputs, message):
    with pytest.raises(DataError, match=message):
        on_digits[1].locate(inputs, method="pca")


def test_what_is_assumed_or_doubtful_is_said(on_digits, digits):
    def note(inputs):
        return on_digits[1].locate(inputs, "1", "pca").attrs["note"]

    picture = Image.fromarray(digits[2][0])
    assert note(digits[0][0]) == ""
    assert "reproduces the data's own items" in note(picture)
    assert "light background, and the data's are dark" in note(ImageOps.invert(picture))
    assert "resized to the data's 28 × 28" in note(picture.resize((90, 90)))
    assert "It was not scaled" in note(digits[0][0] * 255)
    assert "Far from every row in '1'" in note(digits[0][0] * 255)
    assert "Not placed, for NaN" in note(digits[0][0] * np.nan)


@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_a_transparent_ground_is_read_as_the_datas_ink(on_digits, digits, ink):
    picture = Image.new("RGBA", (28, 28), (ink, ink, ink))
    picture.putalpha(Image.fromarray(digits[2][3]))
    assert_allclose(places(on_digits[1], picture), on_digits[1].project("1", "pca")[3:4], atol=1e-4)


@pytest.mark.parametrize("layout", ["flat", "channels last"])
def test_the_scale_of_normalized_tensors_is_recovered(digits, layout):
    scaled = (digits[0] - 0.1307) / 0.3081
    session = explorer.Session(net(784), scaled.flatten(1) if layout == "flat" else scaled.permute(0, 2, 3, 1))
    found = session.locate(Image.fromarray(digits[2][9]), "1", "pca")
    assert_allclose(found[["x", "y"]], session.project("1", "pca")[9:10], atol=1e-4)
    assert "black was scaled to -0.424 and white to 2.82. That reproduces" in found.attrs["note"]


def test_a_scale_that_cannot_be_checked_is_called_a_guess_and_preprocess_replaces_it(digits):
    def scale(picture):
        return transforms.ToTensor()(picture).sqrt()

    picture, data = Image.fromarray(digits[2][2]), digits[0].sqrt()
    assert "a guess" in explorer.Session(net(784), data).locate(picture, "1", "pca").attrs["note"]
    session = explorer.Session(net(784), data, preprocess=scale)
    assert_allclose(places(session, picture), session.project("1", "pca")[2:3], atol=1e-4)


def test_features_that_number_a_square_are_not_taken_for_pixels():
    session = explorer.Session(net(64), torch.randn(40, 64, generator=torch.Generator().manual_seed(0)))
    with pytest.raises(DataError, match=r"cannot find how the data set makes .* Pass preprocess="):
        session.locate(photo(0), "1", "pca")


class Wrapped(torch.utils.data.Dataset):
    """The usual way to give a part of a random split its own transform."""

    def __init__(self, inner, transform):
        self.inner, self.transform = inner, transform

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, at):
        picture, label = self.inner[at]
        return self.transform(picture), label


def hugging_face(folder):
    datasets = pytest.importorskip("datasets")
    pictures, labels = zip(*ImageFolder(folder), strict=True)
    plain_set = datasets.Dataset.from_dict({"image": list(pictures), "label": list(labels)})
    return plain_set.with_transform(
        lambda b: {"pixel_values": [EVAL(each) for each in b["image"]], "label": b["label"]}
    )


def collate_pictures(items):
    return torch.stack([EVAL(picture) for picture, _ in items]), torch.tensor([label for _, label in items])


ON_BYTES = v2.Compose([v2.Resize(12), v2.CenterCrop(12), v2.ToDtype(torch.float32, scale=True)])
PIPELINES = {
    "folder": lambda folder: ImageFolder(folder, EVAL),
    "loader of a subset": lambda folder: DataLoader(Subset(ImageFolder(folder, EVAL), range(1, 11)), 4, shuffle=True),
    "concatenated": lambda folder: ConcatDataset([ImageFolder(folder, EVAL)] * 2),
    "wrapper": lambda folder: Wrapped(Subset(ImageFolder(folder), range(10)), EVAL),
    "collate function": lambda folder: DataLoader(ImageFolder(folder), 4, collate_fn=collate_pictures),
    "hugging face": hugging_face,
    "splits": lambda folder: {
        "train": ImageFolder(folder, transforms.Compose([transforms.RandomRotation(90), EVAL])),
        "val": ImageFolder(folder, EVAL),
    },
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_picture_goes_through_the_data_sets_own_transform(folder, pipeline, tmp_path):
    model, new = net(432), photo(99, (50, 31))
    session = explorer.Session(model, PIPELINES[pipeline](folder))
    new.save(tmp_path / "new.png")
    features = plain(model, "1", EVAL(new)[None])[0]
    assert_placed_as(session, [new, tmp_path / "new.png", str(tmp_path / "new.png"), EVAL(new)], features.repeat(4, 1))
    assert "transform" not in session.locate(new, "1", "pca").attrs["note"]


def test_a_transform_of_byte_tensors_is_used_too():
    model, as_bytes = net(432), v2.functional.pil_to_tensor
    session = explorer.Session(model, Wrapped([(as_bytes(photo(at)), 0) for at in range(9)], ON_BYTES))
    assert_placed_as(session, photo(99), plain(model, "1", ON_BYTES(as_bytes(photo(99)))[None])[0])


def test_a_phones_photo_is_turned_upright(folder, tmp_path):
    session, exif = explorer.Session(net(432), ImageFolder(folder, EVAL)), Image.Exif()
    exif[0x0112] = 6
    photo(99).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert_allclose(places(session, tmp_path / "turned.png"), places(session, photo(99)), atol=1e-5)


@pytest.mark.parametrize("step", [transforms.CenterCrop(12), transforms.Resize((12, 12))], ids=["crops", "resizes"])
def test_a_large_picture_is_first_resized_only_if_the_transform_does_not(step):
    model, transform = net(432), transforms.Compose([step, transforms.ToTensor()])
    session, large = (
        explorer.Session(model, Wrapped([(photo(at), 0) for at in range(9)], transform)),
        photo(9, (80, 64)),
    )
    fitted = large.resize((20, 16)) if isinstance(step, transforms.CenterCrop) else large
    assert_placed_as(session, large, plain(model, "1", transform(fitted)[None])[0])


def test_a_random_transform_does_not_flip_the_new_picture(folder):
    flips = transforms.Compose([transforms.RandomHorizontalFlip(0.8), transforms.RandomVerticalFlip(), EVAL])
    model = net(432)
    session = explorer.Session(model, ImageFolder(folder, flips))
    assert_placed_as(session, [photo(99)] * 2, plain(model, "1", EVAL(photo(99))[None])[0].repeat(2, 1))
    assert "transform is random" in session.locate(photo(99), "1", "pca").attrs["note"]


def test_an_input_never_borrows_the_rest_of_another_item(digits):
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(785, 4)

        def forward(self, image, age):
            return self.fc(torch.cat([image.flatten(1), age[:, None]], 1))

    ages = torch.linspace(0, 9, 60)
    session = explorer.Session(Two(), {"image": digits[0], "age": ages})
    for alone in (digits[0][3], Image.fromarray(digits[2][3]), {"image": digits[0][3]}):
        with pytest.raises(DataError, match="form of the data"):
            session.locate(alone, "fc", "pca")
    for whole in ({"image": digits[0][3], "age": ages[3]}, {"image": digits[0][3:4], "age": ages[3:4]}):
        assert_allclose(places(session, whole, "fc"), session.project("fc", "pca")[3:4], atol=1e-4)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.mix, self.fc = nn.Embedding(20, 6), nn.Linear(6, 6), nn.Linear(6, 2)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[..., None]
        return self.fc((self.mix(self.embedding(input_ids)).tanh() * mask).sum(1) / mask.sum(1))


class Tokenizing(torch.utils.data.Dataset):
    def __init__(self, texts, tokenizer):
        self.texts, self.tokenizer = texts, tokenizer

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, at):
        tokens = self.tokenizer(self.texts[at], padding="max_length", max_length=9, return_tensors="pt")
        return {name: tokens[name][0] for name in ("input_ids", "attention_mask")}


@pytest.fixture(scope="module")
def tokenizer():
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = {word: at for at, word in enumerate(["[PAD]", "[UNK]", *WORDS])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]")


@pytest.mark.parametrize("form", ["texts", "columns", "padded tokens", "ragged tokens", "in the data set", "collate"])
def test_a_sentence_goes_through_the_tokenizer(tokenizer, form):
    draw = np.random.default_rng(0)
    texts, model = [" ".join(draw.choice(WORDS, 2 + at % 6)) for at in range(20)], Reader()

    def tokenize(texts):
        return dict(tokenizer(list(texts), padding=True, return_tensors="pt", return_token_type_ids=False))

    data = {
        "texts": texts,
        "columns": pd.DataFrame({"text": texts, "label": np.arange(20) % 2}),
        "padded tokens": tokenize(texts),
        "ragged tokens": [dict(tokenizer(text)) for text in texts],
        "in the data set": Tokenizing(texts, tokenizer),
        "collate": DataLoader(texts, 4, collate_fn=tokenize),
    }[form]
    session = explorer.Session(model, data, tokenizer=None if form in ("in the data set", "collate") else tokenizer)
    new = ["not very good", "the long film was very very bad"]
    scores = model(**tokenize(new))
    for inputs in (new, {"text": new}, pd.Series(new), pd.DataFrame({"text": new}), [(text, 1) for text in new]):
        assert_placed_as(session, inputs, scores, "fc")
    if form not in ("texts", "columns"):
        assert_placed_as(session, tokenize(new), scores, "fc")
    assert_placed_as(session, new[0], scores[:1], "fc")
    assert_allclose(places(session, [texts[0], new[1]], "mix")[0], session.project("mix", "pca")[0], atol=1e-4)


def test_tokens_without_a_tokenizer_say_what_to_pass(tokenizer):
    tokens = tokenizer(["the film", "not bad", "very good film"], padding=True, return_tensors="pt")
    with pytest.raises(DataError, match="pass its tokenizer as tokenizer="):
        explorer.Session(Reader(), dict(tokens)).locate("good", method="pca")


def test_each_checkpoint_runs_its_own_weights_with_edits_and_another_pooling(digits, tmp_path):
    def build(seed):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.LazyLinear(10))

    models, new = [build(step) for step in (1, 2, 3)], torch.rand(2, 1, 28, 28)
    for step, model in enumerate(models):
        model(new)
        torch.save(model.state_dict(), tmp_path / f"step={step}.pt")
    session = explorer.Session(models[0], digits[:2], checkpoint=tmp_path, edits=tmp_path / "edits.csv")
    session.relabel([0], 5)
    early = session.at(session.checkpoints[1])
    for at, model in ((session, models[2]), (early, models[1]), (session, models[2])):
        assert_placed_as(at, new, model(new), "2")
    assert_allclose(places(early, digits[0][:2], "0", pool="max"), early.project("0", "pca", pool="max")[:2], atol=1e-4)


@pytest.mark.parametrize("change", ["weights", "hook"])
def test_a_model_that_changed_since_the_capture_is_refused(digits, change):
    model = net(784)
    session = explorer.Session(model, digits[0])
    if change == "weights":
        model[1].bias.data += 1
    else:
        model[1].register_forward_hook(lambda module, inputs, output: output * 2)
    with pytest.raises(ExplorerError, match=r"session\.refresh"):
        session.locate(digits[0][0], "1", "pca")


@pytest.mark.parametrize("task", ["one logit", "probabilities", "text labels", "reordered", "multilabel", "regression"])
def test_predictions_are_read_as_the_rows_own_are(task):
    torch.manual_seed(0)
    x, classes = torch.randn(30, 5) * 3, torch.arange(30) % 3
    model = net(5, 1 if task in ("one logit", "regression") else 3)
    labels = {
        "one logit": classes % 2,
        "text labels": ["bca"[at] for at in classes],
        "multilabel": (x[:, :3] > 0).float(),
        "regression": x[:, 0],
    }.get(task, classes)
    if task == "probabilities":
        model.append(nn.Softmax(1))
    if task == "reordered":
        model.classes = ["a", "b", "c"]
    session = explorer.Session(
        model, x, labels=labels, class_names=list("cab") if task in ("text labels", "reordered") else None
    )
    found = pd.concat([session.locate(row, "1", "pca") for row in x[:12]], ignore_index=True)
    columns = ["prediction", *session.samples.filter(["prediction_name", "confidence"])]
    pd.testing.assert_frame_equal(
        pd.DataFrame(found[columns]), session.samples[columns][:12].rename_axis(None), atol=1e-5
    )


def test_a_session_without_a_model_refuses_inputs_and_places_vectors(on_digits, digits, tmp_path):
    on_digits[1].save(tmp_path / "saved")
    rows = on_digits[1].activations("1")
    for session in (explorer.Session.open(tmp_path / "saved"), explorer.Session.from_arrays({"1": rows})):
        with pytest.raises(DataError, match="needs the model"):
            session.locate(digits[0][0], "1")
        assert_allclose(places(session, None, vectors=rows[3]), session.project("1", "pca")[3:4], atol=1e-4)


@pytest.mark.parametrize("light", [False, True])
def test_a_drawing_anywhere_on_the_pad_is_made_like_the_datas_digits(light):
    data = load_digits()
    pictures = 255 - data.images if light else data.images
    style = PictureStyle([Image.fromarray(picture) for picture in pictures[:32]])
    small = [Drawing([np.array(stroke) / 3 + [0.6, 0] for stroke in strokes]) for strokes in DIGITS]
    drawn = np.float32([style.drawn(drawing) for drawing in small]).reshape(10, -1)
    nearest = torch.cdist(torch.tensor(drawn), torch.tensor(pictures).flatten(1).float()).argmin(1)
    assert (data.labels[nearest] == np.arange(10)).sum() >= 8
    assert abs(drawn.mean() - pictures.mean()) < 20
