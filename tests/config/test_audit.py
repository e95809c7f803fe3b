import pytest
from etils import epath

from jaxpriv.config.audit import describe, parse_audit_config
from jaxpriv.config.document import apply_overrides, parse_overrides, read_document
from jaxpriv.errors import InputError
from tests.cases import ROOT


def parse(*assignments):
    return parse_audit_config(apply_overrides({"model": {"name": "mlp"}}, parse_overrides(assignments)))


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_parses_and_is_described_faithfully(path):
    config = parse_audit_config(read_document(epath.Path(path)))
    assert parse_audit_config(describe(config)) == config


def test_overrides_are_typed():
    config = parse("train.learning_rate=1e-2", "model.hidden=[4, 5]", "attacks.names=loss", "report.fprs=[5%, 0.1]")
    assert (config.train.learning_rate, config.model.options.hidden, config.attacks.names) == (0.01, (4, 5), ("loss",))
    assert config.report.rates(config.limits) == [0.1, 0.05, 0.01, 0.001]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "unknown key 'train.epoch'. Did you mean 'epochs'"),
        ("shadow.count=4", "Did you mean 'shadows'"),
        ("model.norm=group", "unknown key 'model.norm'"),
        ("model.name=resnet", "Did you mean 'resnet18'"),
        ("train.epochs=many", "train.epochs is 'many'. It should be a valid integer"),
        ("train.epochs=true", "not a switch"),
        ("train.epochs=-1", "train: epochs is -1"),
        ("train.learning_rate=.nan", "finite"),
        ("train.momentum=0.9", "applies only to the optimizer sgd"),
        ("train.crop_padding=2", "applies only if"),
        ("train.augment=[flip]", "no augmentation 'flip'"),
        ("shadows.count=7", "even number"),
        ("limits.max_tpr=1%@5%", "TPR first"),
        ("limits.max_auc=60", "between 0.5"),
        ("train=5", "section"),
        ("epochs", "KEY=VALUE"),
        ("seed=[1", "not valid YAML"),
        ("train={epochs: 1, epochs: 2}", "there twice"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        parse(assignment)
