"""Against the real tensorflow-datasets, on tiny data sets that are prepared here. Nothing is downloaded."""

import shutil
import socket
import sys

import numpy as np
import pytest
from etils import epath
from PIL import Image

from jaxpriv.errors import InputError
from jaxpriv.inputs.labelled.sources import DataSettings, load_examples

COUNT = 12


def pixels(n):
    return np.arange(48, dtype=np.uint8).reshape(4, 4, 3) + n


@pytest.fixture(scope="module")
def tfds():
    """With cloud look-ups off and every other host out of reach. An attempt fails even if tfds swallows the error."""
    attempts = []

    def guarded(function, host_of):
        def call(*args, **options):
            if (host := host_of(*args)) != "127.0.0.1":
                attempts.append(host)
                pytest.fail(f"tried to reach {host}")
            return function(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, guarded(getattr(socket.socket, name), lambda _, address: address[0]))
        patch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host))
        module = pytest.importorskip("tensorflow_datasets", reason="needs the extra: pip install 'jaxpriv[tfds]'")
        patch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
        yield module
    assert not attempts


@pytest.fixture(scope="module")
def builder_class(tfds, tmp_path_factory):
    """One data set with a config per case. Images come from files, as arrays would need TensorFlow."""
    kinds, files = tfds.features, tmp_path_factory.mktemp("png")

    def png(n, width=4):
        image = Image.fromarray(pixels(n)[:, :width])
        {1: image.quantize(), 2: image.convert("L")}.get(n, image).save(path := files / f"{n}-{width}.png")
        return str(path)

    usual = {
        "x": (kinds.Image(), lambda split, n: png(n)),
        "label": (kinds.ClassLabel(names=["dog", "cat", "eel"]), lambda split, n: n % 2 + (split == "test")),
        "coarse_label": (kinds.ClassLabel(num_classes=2), lambda split, n: n // 6),
        "id": (kinds.Text(), lambda split, n: f"{split}_{n:02}"),
        "unread": (kinds.Sequence({"note": kinds.Text()}), lambda split, n: {"note": ["a"] * n}),
    }
    array = {"x": (kinds.Tensor(shape=(2,), dtype=np.float32), lambda split, n: [n, 0.5])}
    cases = {
        "usual": usual,
        "grey": usual | {"x": (kinds.Image(shape=(4, 4, 1)), usual["x"][1])},
        "numbered": usual | array | {"id": (kinds.Scalar(np.int64), lambda split, n: n)},
        "nameless": {"label": usual["label"], **array},
        "ragged": usual | {"x": (kinds.Image(), lambda split, n: png(n, 3 + n % 2))},
        "text": usual | {"x": usual["id"]},
        "regression": {"label": (kinds.Scalar(np.float32), lambda split, n: n / 2), **array},
        "unlabelled": usual | {"label": (usual["label"][0], lambda split, n: -1)},
        "unsupervised": array,
    }

    class JaxprivTiny(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in cases)
        pkg_dir_path = epath.Path(files)

        def _info(self):
            case = cases[self.builder_config.name]
            features = kinds.FeaturesDict({key: kind for key, (kind, _) in case.items()})
            keys = ("x", "label") if "label" in case else None
            return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=keys)

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(split) for split in ("train", "test")}

        def _generate_examples(self, split):
            for n in range(COUNT):
                yield n, {key: value(split, n) for key, (_, value) in cases[self.builder_config.name].items()}

    return JaxprivTiny


@pytest.fixture(scope="module")
def root(builder_class, tmp_path_factory):
    root = tmp_path_factory.mktemp("config")
    builder_class(data_dir=root / "prepared", file_format="array_record").download_and_prepare()
    return root


def load(root, name="jaxpriv_tiny", **settings):
    return load_examples(DataSettings(f"tfds:{name}", "none", **{"folder": "prepared", **settings}), epath.Path(root))


@pytest.fixture
def failing_download(tfds, monkeypatch):
    """Call it with the error that preparing any data set is to raise."""

    def fail_with(error):
        def download_and_prepare(self, **options):
            assert tfds.core.utils.gcs_utils._is_gcs_disabled
            print("a banner")
            raise error

        monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", download_and_prepare)

    return fail_with


@pytest.mark.parametrize("name", ["jaxpriv_tiny", "jaxpriv_tiny/usual:1.0.0", "jaxpriv_tiny:1.*.*"])
def test_prepared_records_come_in_the_order_of_their_ids(name, root, failing_download, monkeypatch):
    failing_download(AssertionError("it is prepared already"))
    monkeypatch.setattr("jaxpriv.inputs.labelled.tfds_records._BATCH", 5)
    examples = load(root, name)
    expected = np.array([pixels(n) for n in range(COUNT)])
    expected[2] = np.asarray(Image.fromarray(pixels(2)).convert("L"))[..., None]
    assert examples.x.tolist() == expected.tolist()
    assert (examples.y.tolist(), examples.class_names) == ([0, 1] * 6, ("dog", "cat", "eel"))
    assert examples.ids.tolist() == [f"train_{n:02}" for n in range(COUNT)]


def test_splits_are_joined_and_keep_their_class_numbers(root):
    assert load(root, split="test").y.tolist() == [1, 2] * 6
    examples = load(root, split=("train", "test"), label="coarse_label")
    assert (examples.y[::6].tolist(), examples.class_names) == ([0, 1, 0, 1], ("0", "1"))
    assert examples.ids[::COUNT].tolist() == ["train_00", "test_00"]


def test_the_default_folder_is_that_of_tfds(root, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(root / "prepared"))
    assert len(load(root / "elsewhere", folder=None)) == COUNT


def test_a_data_set_is_prepared_on_first_use_and_has_the_channels_it_declares(root, capsys):
    x = load(root, "jaxpriv_tiny/grey").x
    assert x[5].tolist() == np.asarray(Image.fromarray(pixels(5)).convert("L"))[..., None].tolist()
    assert not capsys.readouterr().out


def test_ids_are_made_unique_across_splits(root):
    expected = [f"{split}/{n}" for split in ("train", "test") for n in range(COUNT)]
    numbered = load(root, "jaxpriv_tiny/numbered", split=("train", "test"))
    assert (numbered.ids.tolist(), numbered.x[:COUNT, 0].tolist()) == (expected, list(range(COUNT)))
    first, again = (load(root, "jaxpriv_tiny/nameless", split=("train", "test")) for _ in range(2))
    assert (first.ids.tolist(), first.content_hash) == (expected, again.content_hash)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("jaxpriv_tiny", {"split": "tset"}, "no split 'tset'.*Did you mean 'test'"),
        ("jaxpriv_tiny", {"split": ("test", "test")}, "a split twice"),
        ("jaxpriv_tiny", {"label": "coarse"}, "Did you mean 'coarse_label'"),
        ("jaxpriv_tiny/ragged", {}, "vary in size"),
        ("jaxpriv_tiny/text", {}, "neither an image nor an array"),
        ("jaxpriv_tiny/regression", {}, "is a class label"),
        ("jaxpriv_tiny/unlabelled", {}, "without a label"),
        ("jaxpriv_tiny/unsupervised", {}, "supervised_keys"),
        ("jaxpriv_tiny/absent", {}, "could not prepare it.*absent not found"),
        ("jaxpriv_tinny", {}, "no such data set. Did you mean 'jaxpriv_tiny'"),
        ("somewhere:jaxpriv_tiny", {}, "no name of a data set"),
    ],
)
def test_unusable_data_is_named_with_its_cause(name, settings, message, root):
    with pytest.raises(InputError, match=f"^tfds:{name}: .*{message}"):
        load(root, name, **settings)


@pytest.mark.parametrize("error", [ConnectionError("no route"), ModuleNotFoundError("No module named 'tensorflow'")])
def test_a_failure_to_prepare_gives_the_command(error, tfds, builder_class, failing_download, tmp_path, monkeypatch):
    failing_download(error)
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", False)
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "exists", lambda path: pytest.fail("asked the bucket"))
    with pytest.raises(InputError, match=f"{error}.*tfds build jaxpriv_tiny --file_format=array_record"):
        load(tmp_path)
    assert not tfds.core.utils.gcs_utils._is_gcs_disabled


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("dataset_info.json", lambda old: old.replace(b'"array_record"', b'"tfrecord"'), "TFRecord.*tfds build"),
        ("dataset_info.json", lambda old: old[:20], "cannot be opened"),
        ("*-train.array_record*", lambda old: old[:100], "cannot read .*prepare it again"),
    ],
)
def test_unreadable_files_give_a_remedy(file, change, message, root, tmp_path):
    copy = shutil.copytree(root / "prepared/jaxpriv_tiny/usual", tmp_path / "prepared/jaxpriv_tiny/usual")
    (path,) = copy.glob(f"1.0.0/{file}")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    for name in ("tensorflow_datasets", "tensorflow_datasets.core.utils"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=r"pip install 'jaxpriv\[tfds\]'"):
        load(tmp_path)
