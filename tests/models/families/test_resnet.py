import pickle
from pathlib import Path

import nove
from nove import models, nn
from tests.models.configs import RESNET, error, example, scrambled

GOLDEN = Path(__file__).parents[1] / "golden" / "v1"
CHILDREN = "conv1 bn1 act1 maxpool layer1 layer2 layer3 layer4 global_pool fc"


def assert_has_timms_children(model, x):
    assert " ".join(name for name, _ in model.named_children()) == CHILDREN
    assert nove.equal(nn.Sequential(*model.children())(x), model(x))
    assert nove.equal(nn.Sequential(*list(model.children())[:-1])(x), model.forward_features(x))


def test_the_children_are_timms():
    assert_has_timms_children(scrambled(RESNET), example(RESNET))


def test_zero_init_last():
    for zeroed in True, False:
        args = RESNET["model_args"] | {"zero_init_last": zeroed}
        assert models.build(RESNET | {"model_args": args}).layer1[0].bn2.weight.any() != zeroed


def test_dropout_follows_the_mode_and_can_be_replaced():
    model = models.build(RESNET | {"model_args": RESNET["model_args"] | {"drop_rate": 1.0}})
    x = example(RESNET)
    assert nove.equal(model(x)[0], model.fc.bias)
    assert not nove.equal(model.eval()(x)[0], model.fc.bias)
    for module in model.modules():  # as a Trainer puts the modes back
        module.training = True
    assert nove.equal(model(x)[0], model.fc.bias)
    model.dropout = nn.Identity()
    assert not nove.equal(pickle.loads(pickle.dumps(model)).train()(x)[0], model.fc.bias)


def test_a_pickle_of_version_1_gains_them(tmp_path):
    model, x, expected = pickle.loads((GOLDEN / "resnet.pickle").read_bytes())
    assert error(model(x), expected) < 1e-5
    assert model.dropout.p == 0.5
    assert_has_timms_children(model, x)
    assert nove.equal(models.load(models.save(model, tmp_path))(x), model(x))
