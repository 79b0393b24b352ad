import pytest

from billhook.deployment.shape_ranges import build_input_space
from tests.runtime.small_models import build_convolutions, build_encoder, draw_images, draw_tokens


def format_ranges(net, shape_ranges=None, samples=()):
    space = build_input_space(net.load(), shape_ranges or {}, samples)
    return [space.describe_input(spec).format_shape() for spec in space.specs]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([], "[1:256, 3, 32:2048, 32:2048]"),
        ([draw_images(1, 48, 64)] * 2, "[1:256, 3, 48, 64]"),
        ([draw_images(1, 48, 64), draw_images(1, 48, 20)], "[1:256, 3, 48, 20:2048]"),
    ],
)
def test_image_ranges_follow_the_samples(samples, expected):
    assert format_ranges(build_convolutions(), samples=samples) == [expected]


def test_short_sample_texts_do_not_limit_the_length():
    assert format_ranges(build_encoder(), samples=[draw_tokens(1, 9)]) == ["[1:256, 1:8192]"] * 2


def test_a_range_applies_to_every_input_with_its_symbol():
    assert format_ranges(build_encoder(), {"mask": [4, (2, 30)]}) == ["[4, 2:30]"] * 2
