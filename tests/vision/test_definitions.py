"""Transforms and grids give what torchvision gives, with the same random draws."""

import io

import numpy as np
from PIL import Image

from tests.vision.fingerprints import fingerprint_test

PIXELS = np.random.default_rng(0).integers(20, 230, (2, 3, 21, 30), np.uint8)
PIXELS[:, :, :2] = PIXELS[:, :1, :2]  # greys, which have no hue
INPUTS = {
    "rgb": lambda lib: Image.fromarray(PIXELS[0].transpose(1, 2, 0)),
    "grey": lambda lib: Image.fromarray(PIXELS[0, 0].T),
    "bytes": lambda lib: lib.tensor(PIXELS[0]),
    "floats": lambda lib: lib.tensor(PIXELS) / 255,
    "plane": lambda lib: lib.tensor(PIXELS[0, :1]) / 255,
}
PILLOW, TENSORS = "rgb grey", "bytes floats plane"
ALL = f"{PILLOW} {TENSORS}"
EXACT = 2e-5
ROUNDED = 1.5e-3
"""Where bytes come from floats, a few may round the other way."""

TABLE = {
    (ALL, EXACT): """
        F.crop(x, 2, 3, 9, 11), F.crop(x, -2, 15, 30, 40), F.crop(x, 9, -9, 3, 12)
        [T.CenterCrop(size)(x) for size in (8, (9, 12), 25, (24, 33), (32, 5))]
        T.FiveCrop((5, 8))(x), T.TenCrop(6)(x), T.TenCrop(6, True)(x)
        T.Pad(2)(x), T.Pad((1, 3), 1)(x), T.Pad((1, -2, 3, 4))(x)
        [T.Pad((1, 2, 3, 4), padding_mode=m)(x) for m in ("edge", "reflect", "symmetric")]
        T.Resize(13, M.NEAREST)(x), T.Resize((40, 17), M.NEAREST_EXACT)(x)
        often(T.RandomCrop(20, 4)), often(T.RandomCrop((24, 33), pad_if_needed=True, fill=1))
        often(T.RandomHorizontalFlip()), often(T.RandomVerticalFlip(0.3))
        often(T.RandomApply([T.Pad(1), T.RandomCrop(9)], 0.6))
        T.Grayscale()(x), often(T.RandomGrayscale(0.5))
        often(T.RandomInvert()), often(T.RandomAutocontrast())
        F.adjust_brightness(x, 1.4), F.adjust_saturation(x, 0.3), F.adjust_gamma(x, 1.7, 1.2)
        F.adjust_contrast(x, 1.6), often(T.RandomAdjustSharpness(2.5))
        F.rotate(x, 33), F.rotate(x, -100, expand=True, fill=1), F.rotate(x, 17, center=(4, 9))
        F.rotate(x, 180), F.affine(x, 20, (2, -3), 1.2, (11, -7)), F.affine(x, 0, (1, 2), 1, 9)
        often(T.RandomRotation(40, expand=True)), often(T.RandomRotation((5, 9), fill=1))
        often(T.RandomAffine(30, (0.1, 0.3), (0.7, 1.2), (-9, 9, 3, 20), center=(3, 4)))
        often(T.RandomAffine(0, shear=15))
        lib.tensor([*F.get_dimensions(x), *F.get_image_size(x), F.get_image_num_channels(x)])
        often(v2.Compose([v2.RandomCrop(16, 2), v2.RandomHorizontalFlip(), v2.ToImage()]))
        v2.ToDtype(lib.float32, scale=True)(v2.ToImage()(x)), v2.RGB()(x)""",
    (ALL, ROUNDED): """
        T.Resize(13)(x), T.Resize((40, 17), M.BICUBIC)(x), T.Resize(20, max_size=24)(x)
        T.Resize(13, antialias=False)(x), T.Resize((40, 17), M.BICUBIC, antialias=False)(x)
        often(T.RandomResizedCrop(12)), often(T.RandomResizedCrop(8, (0.9, 1), (3, 4)))
        F.adjust_hue(x, 0.21), F.adjust_hue(x, -0.4), often(T.ColorJitter(0.4, 0.3, (1, 2), 0.1))
        F.rotate(x, 33, M.BILINEAR), often(T.RandomAffine(20, interpolation=M.BILINEAR, fill=1))
        often(T.RandomPerspective())
        F.gaussian_blur(x, 5), F.gaussian_blur(x, [3, 7], [0.5, 2]), often(T.GaussianBlur(9))""",
    (f"{PILLOW} bytes", EXACT): """
        often(T.RandomPosterize(3)), often(T.RandomSolarize(130)), often(T.RandomEqualize())""",
    (f"{PILLOW} bytes", ROUNDED): """
        often(T.RandAugment(3, 7, interpolation=M.BILINEAR), 40)
        often(T.TrivialAugmentWide(interpolation=M.BILINEAR, fill=9), 150)
        often(T.AugMix(), 8), often(T.AugMix(9, 2, 2, 0.5, False), 8)""",
    (PILLOW, EXACT): """
        T.ToTensor()(x), T.PILToTensor()(x), T.ToTensor()(np.array(x)), F.to_grayscale(x, 3)
        T.ToPILImage()(np.array(x)), v2.ToImage()(np.array(x)), v2.ToTensor()(x)
        T.Resize(9, Image.LANCZOS)(x), T.Resize(9, M.BOX)(x), F.rotate(x, 9, M.BICUBIC)
        [often(T.AutoAugment(policy), 120) for policy in T.AutoAugmentPolicy]
        often(T.RandAugment(), 40), often(T.TrivialAugmentWide(), 40)
        often(T.RandomPerspective(0.6, 0.8, M.NEAREST))
        [T.Pad(2, 7, m)(x.convert(c)) for c in ("P", "RGBA", "F") for m in ("constant", "edge")]
        [F.to_tensor(x.convert(mode)) for mode in ("1", "I", "F", "LA", "CMYK")]""",
    (TENSORS, EXACT): """
        [T.ConvertImageDtype(d)(x) for d in (lib.float64, lib.uint8, lib.int16)]
        often(T.RandomErasing(0.8)), often(T.RandomErasing(value=1, scale=(0.9, 1)))
        often(v2.GaussianNoise(0.1, 0.3)), v2.ToDtype(lib.float64)(x), v2.RandomSolarize(0.6, 1)(x)
        often(v2.Compose([v2.RandomCrop(20, 2), v2.RandomRotation(30)]), x, mask(x), mask(x)[0])
        often(v2.RandomAffine(30, fill={tv.Mask: 7, "others": 0}), tv.Image(x), mask(x), x)
        v2.Resize(9)(mask(x)), v2.RandomInvert(1)(x, mask(x)), v2.ToPureTensor()(mask(x))""",
    # On bytes, v2 rounds between the two passes of a resize, and nove does so once, as v1 does.
    (f"{PILLOW} floats", EXACT): """
        often(v2.RandomResizedCrop(12)), v2.Resize(None, max_size=17)(x)""",
    ("floats", EXACT): """
        T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))(x), F.normalize(x[0], 0.5, lib.tensor([2.0]))
        T.ToPILImage()(x[0]), T.ToPILImage()(x[0, 0]), T.ToPILImage("F")(x[0, :1])
        often(T.RandomErasing(1, value="random")), often(T.RandomErasing(1, value=(1, 2, 3)))
        v2.RandomPosterize(3, 1)(x), v2.RandomEqualize(1)(x), v2.Pad(1, (1, 2, 3))(x)
        T.LinearTransformation(x[0, 0, :12, :12], x[1, 0, 0, :12])(x[..., :2, :2] * 1)
        often(v2.MixUp(alpha=0.5, num_classes=3), x, lib.tensor([2, 0]))
        often(v2.CutMix(num_classes=3), x, lib.tensor([2, 0])), v2.CutMix()(x, x[:, 0, 0])
        U.make_grid(x), U.make_grid(x[0, 0]), U.make_grid([*x[:, :1]] * 4, 3, 1, pad_value=0.5)
        U.make_grid(x * 9, normalize=True), U.make_grid(x, normalize=True, value_range=(0.2, 0.6))
        U.make_grid(x.cumsum(0), 1, 0, normalize=True, scale_each=True), U.make_grid(x.byte())
        saved(x * 1.3 - 0.2), saved(x[:, :1], nrow=1, normalize=True)""",
}


def evaluate(lib, vision, expression, kind):
    x, transforms, tv = INPUTS[kind](lib), vision.transforms, vision.tv_tensors

    def often(transform, *inputs):
        count, inputs = (inputs[0], [x]) if len(inputs) == 1 else (6, inputs or [x])
        return [transform(*inputs) for _ in range(count)]

    def saved(images, **options):
        vision.utils.save_image(images, file := io.BytesIO(), "png", **options)
        return Image.open(file)

    def mask(image):
        return tv.Mask(lib.arange(21 * 30).reshape(1, 21, 30) % 5)

    T, v2, U = transforms, transforms.v2, vision.utils
    F, M = T.functional, T.InterpolationMode
    lib.manual_seed(0)
    return eval(expression, globals() | locals())


def case(expression, kind):
    return lambda lib, vision: evaluate(lib, vision, expression, kind)


test_torchvision_gives_the_same = fingerprint_test(
    {
        f"{kind}: {line.strip()}": (
            case(line.strip(), kind),
            tolerance if kind == "bytes" or "AugMix" in line else EXACT,
        )
        for (kinds, tolerance), lines in TABLE.items()
        for line in lines.strip().splitlines()
        for kind in kinds.split()
    }
)
