def pad(draw):
    for mode in "constant", "reflect", "replicate", "circular":
        yield draw(3, 41, 140), ((0, 0), (2, 0), (1, 3)), mode, 7
