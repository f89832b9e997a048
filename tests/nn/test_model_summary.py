import nove
from nove import nn

EXPECTED = """\
layer                output  parameters
Sequential           [5, 1]          29
  0 (Linear)         [5, 4]          16
  1 (Sequential)     [5, 4]           8
    0 (BatchNorm1d)  [5, 4]           8
    1 (Dropout)      [5, 4]           0
  2 (Linear)         [5, 1]           5"""


def test_the_table_and_that_nothing_changes():
    inner = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout())
    model = nn.Sequential(nn.Linear(3, 4), inner, nn.Linear(4, 1))
    model.store.freeze("0")
    table = nn.summary(model, nove.ones(5, 3))
    assert table == EXPECTED + "\n13 of 29 parameters are trainable."
    assert inner[0].training
    assert inner[0].num_batches_tracked == 0
