import random

import pytest

import nove
from tests.models.configs import error
from tests.text import small


@pytest.mark.parametrize("family", small.CONFIGS)
@pytest.mark.parametrize("padded", [False, True])
def test_each_text_has_the_logits_and_gradients_that_it_has_alone(family, padded, device):
    model, rng = small.model(family).to(device), random.Random(0)
    ids = nove.randint(small.TOKENS, (3, 10)).to(device)
    spans, positions, mask = [], [], []
    for row in range(3):
        used = 10 - row * padded
        cuts = [0, *sorted(rng.sample(range(1, used), 3 - row)), used]
        own = [(row, slice(*cut)) for cut in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        positions.append([n for _, s in own for n in range(s.stop - s.start)] + [0] * (10 - used))
        mask.append([1] * used + [0] * (10 - used))
        spans += own
    packed = model(
        ids,
        nove.tensor(mask, device=device) if padded else None,
        nove.tensor(positions, device=device),
    )
    together = nove.cat([packed[span] for span in spans])
    alone = nove.cat([model(ids[span][None])[0] for span in spans])
    assert error(together, alone) < 1e-5
    table = model._vocabulary_layers()[0].weight
    found, expected = (nove.autograd.grad(x.square().sum(), table)[0] for x in (together, alone))
    assert error(found, expected) < 1e-4


@pytest.mark.parametrize("fill", [0, 1])
def test_padding_inside_a_text_does_not_split_it(fill):
    model, ids = small.model(), nove.randint(small.TOKENS, (1, 8))
    mask = nove.tensor([[0, 0, 1, 0, 1, 1, 0, 1]])
    positions = (mask.cumsum(1) - 1).masked_fill(mask == 0, fill)
    real = mask.bool()
    assert error(model(ids, mask, positions)[real], model(ids[real][None])[0]) < 1e-5
