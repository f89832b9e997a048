from nove.kernels import recurrent as kernels

SIZES = [
    *[(1, 1, 1), (4, 3, 5), (3, 2, 16), (6, 17, 83), (3, 5, 203), (1, 9, 70), (2, 0, 4)],
    *[(3, 5, 301), (1, 2, 301)],  # threads split the units, also with 2 MiB of cache
]


def lstm(draw):
    for steps, batch, size in SIZES:
        states = draw(batch, size), draw(batch, size)
        yield draw(steps, batch, 4 * size), *states, draw(4 * size, size, scale=0.5 / size)


def lstm_backward(draw):
    for projected, hidden, cell, weight in lstm(draw):
        saved = kernels.lstm.portable(projected, hidden, cell, weight)
        grads = draw(*saved[0].shape), draw(*cell.shape)
        yield *grads, hidden, cell, weight, *map(draw.arrange, saved)


def gru(draw):
    for steps, batch, size in SIZES:
        weight, bias = draw(3 * size, size, scale=0.5 / size), draw(3 * size) if size % 2 else None
        yield draw(steps, batch, 3 * size), draw(batch, size), weight, bias


def gru_backward(draw):
    for projected, *others in gru(draw):
        saved = kernels.gru.portable(projected, *others)
        yield draw(*saved[0].shape), *others, *map(draw.arrange, saved)


def rnn(draw):
    for steps, batch, size in SIZES:
        weight, rectified = draw(size, size, scale=0.5 / size), steps == 3
        yield draw(steps, batch, size), draw(batch, size), weight, rectified


def rnn_backward(draw):
    for projected, hidden, weight, rectified in rnn(draw):
        hiddens = draw.arrange(kernels.rnn.portable(projected, hidden, weight, rectified))
        yield draw(*hiddens.shape), hidden, weight, hiddens, rectified
