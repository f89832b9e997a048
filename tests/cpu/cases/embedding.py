SIZES = [(1, 1, 1), (7, 3, 40), (301, 131, 500), (5, 4, 0), (5, 0, 3)]


def embedding_backward(draw):
    for rows, width, count in SIZES:
        yield draw(count, width), draw.random.integers(rows, size=2 * count)[::2], rows
