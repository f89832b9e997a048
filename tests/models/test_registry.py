import pytest

from nove import models
from nove.errors import ArgumentError, DTypeError
from nove.models import registry
from nove.models.families.bert import Bert
from tests.models.configs import BERT


@pytest.fixture(autouse=True)
def own_tables(monkeypatch):
    models.build(BERT)  # imports the families
    for name in "_BY_MODEL_TYPE", "_BY_TIMM_ARCHITECTURE":
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))


def define(*names, **options):
    @models.register(*names, **options)
    class Own(Bert): ...

    return Own


def test_a_family_can_be_defined_again_but_takes_anothers_name_only_if_told_to():
    define("own")
    family = define("own")
    assert type(models.build(BERT | {"model_type": "own"})) is family
    with pytest.raises(ArgumentError, match=r"'bert' is already the family Bert.*replace=True"):
        define("other", "bert")
    with pytest.raises(ArgumentError, match="model_type='other'"):
        models.build(BERT | {"model_type": "other"})
    family = define("bert", replace=True)
    assert type(models.build(BERT)) is family


def test_the_last_regex_for_timm_decides():
    family = define(timm="resnet50d")
    assert type(models.build(BERT | {"model_type": None, "architecture": "resnet50d"})) is family


def test_bad_registrations():
    for names in (), ("",), (Bert,), (["a", "b"],):
        with pytest.raises(ArgumentError, match="names of a family"):
            models.register(*names)
    with pytest.raises(ArgumentError, match="must be a regex"):
        models.register(timm="(")
    with pytest.raises(DTypeError, match=r"subclass of models\.Model"):
        models.register("own")(dict)


def test_an_unknown_family_is_told_what_to_do():
    ways = r"models\.register.*new-family\.md.*nove run.*store\.transfer"
    with pytest.raises(ArgumentError, match=rf"bert, convnext.*in name: xlm-roberta.*{ways}"):
        models.build({"model_type": "xlm_roberta"})
    with pytest.raises(ArgumentError, match=rf"architecture='swin_tiny'.*vit_.*{ways}"):
        models.build({"architecture": "swin_tiny"})
