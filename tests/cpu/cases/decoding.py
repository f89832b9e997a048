import numpy as np

# heads, key heads, width, and each sequence's tokens so far and room
SIZES = [
    (1, 1, 1, [(0, 1)]),
    (6, 2, 19, [(4, 5), (0, 64), (150, 200)]),
    (9, 3, 64, [(530, 600)]),
    (4, 4, 80, [(17, 30), (33, 34)]),
    (4, 2, 16, [(3, 9), (20, 21), (21, 40), (150, 200)]),
    (2, 1, 8, [(5, 6)]),
]
WINDOWS = [0, 0, 0, 0, 21, 1]


def attend_next(draw):
    for (heads, groups, width, sequences), window in zip(SIZES, WINDOWS, strict=True):
        query = draw.arrange(draw.plain(len(sequences), heads, width))
        key = draw.arrange(draw.plain(len(sequences), groups, width))
        keys, values = (
            [draw.plain(1, groups, room, width) for _, room in sequences] for _ in range(2)
        )
        lengths = np.array([length for length, _ in sequences])
        for length, *rooms in zip(lengths, keys, values, strict=True):
            for room in rooms:
                room[:, :, length:] = np.nan
        yield query, key, draw(*key.shape), keys, values, lengths, 0.1, window
