import io

import numpy as np
import PIL.Image
import pytest

import one_embedding as flow
from one_embedding.nn import image
from tests.support import assert_close, assert_equal

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), np.uint8)


def test_decoding_gives_the_pixels_in_each_colour_space():
    file = io.BytesIO()
    PIL.Image.fromarray(PIXELS[0]).save(file, "png")
    encoded = [file.getvalue(), flow.tensor(np.frombuffer(file.getvalue(), np.uint8))]
    assert_equal([one.numpy() for one in image.decode()(encoded)], [PIXELS[0, ..., ::-1]] * 2)
    assert_equal(image.decode(flow.float32, "RGB")(encoded)[0].numpy(), np.float32(PIXELS[0]), strict=True)
    gray = image.decode(color_space="GRAY")(encoded)[0].numpy()
    np.testing.assert_allclose(gray, PIXELS[0] @ [[0.299], [0.587], [0.114]], atol=0.51)


def test_each_image_is_flipped_by_its_own_code(device):
    batch = flow.tensor(PIXELS, device=device)
    assert_equal(image.flip()(batch, flow.tensor([1, 2])).numpy(), [PIXELS[0, :, ::-1], PIXELS[1, ::-1]])
    assert_equal(image.flip()(batch, 3).numpy(), PIXELS[:, ::-1, ::-1])


def test_normalising_works_by_channel(device):
    result = image.normalize([1, 2, 4], [3, 5, 7])(flow.tensor(PIXELS, device=device))
    assert_close(result.numpy(), (PIXELS - np.array([3, 5, 7])) / [1, 2, 4])


def test_aligning_pads_below_and_to_the_right(device):
    images = [flow.tensor(one, device=device) for one in (PIXELS[0], PIXELS[1, :2, :3])]
    expected = np.zeros((2, 4, 8, 3), np.float32)
    expected[0, :, :6], expected[1, :2, :3] = PIXELS[0], PIXELS[1, :2, :3]
    assert_equal(image.batch_align((3, 6, 3), flow.float32, 4)(images).numpy(), expected, strict=True)
    with pytest.raises(ValueError, match="does not fit"):
        image.batch_align((2, 2, 3), flow.uint8, 1)(images)


def test_resizing_to_a_size_averages_areas(device):
    resized, scales, _ = image.Resize((3, 2), dtype=flow.float32)(flow.tensor(PIXELS, device=device))
    assert_close(resized.numpy(), PIXELS.reshape(2, 2, 2, 3, 2, 3).mean((2, 4)))
    assert scales.tolist() == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(
    ("options", "size"),
    [({}, [12, 8]), ({"resize_side": "longer"}, [8, 5]), ({"max_size": 9}, [9, 6]), ({"resize_shorter": 2}, [3, 2])],
)
def test_resizing_can_keep_the_aspect_ratio(options, size):
    (resized,), _, sizes = image.Resize(8, keep_aspect_ratio=True, **options)([flow.tensor(PIXELS[0])])
    assert (sizes.tolist(), resized.shape, resized.dtype) == ([size], (*size[::-1], 3), flow.uint8)
