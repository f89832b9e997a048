import pytest

import nove
from nove import nn
from nove.train.trainer.log import read_log


def fit(folder, epochs):
    model = nn.Linear(1, 1)
    optimizer = nove.optim.SGD(model.parameters())
    trainer = nove.Trainer(model, optimizer, nn.MSELoss(), folder=folder, progress=False)
    return trainer.fit(nove.data.DataLoader([(nove.ones(1), nove.ones(1))] * 2), epochs=epochs)


@pytest.mark.parametrize("damaged", [1, 2, 3])
def test_a_run_goes_on_past_a_damaged_line(tmp_path, damaged):
    fit(tmp_path, 1)
    log = tmp_path / "log.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    lines[damaged - 1] = b"\xfb" + lines[damaged - 1][1:]
    log.write_bytes(b"".join(lines))
    with pytest.warns(UserWarning, match=f"damaged line {damaged} of"):
        assert len(fit(tmp_path, 2)) == 2
    with pytest.warns(UserWarning, match=f"damaged line {damaged} of"):
        steps = [row["step"] for row in read_log(log)]
    assert steps == [step for line, step in enumerate([1, 2, 2, 3, 4, 4], 1) if line != damaged]
