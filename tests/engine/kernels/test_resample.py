"""Resampling, against the reference implementations, at sizes that fill no whole vector."""

import numpy as np
import pytest
import reference_kernels as reference
from numpy.testing import assert_array_equal
from random_models import generate_texture
from reference_kernels import get_octave_images

from sidelong.image_pyramid import build_image_pyramid
from sidelong.kernels.resample import UNIT_STEP, allocate_taps, resample_region
from sidelong.kernels.vector import BUFFER_PADDING


@pytest.mark.parametrize("shape", [(1, 1), (1, 77), (53, 2), (37, 131)])
@pytest.mark.parametrize("scale", [0.47, 1, 1.26, 1.999, 2])
def test_resample_region_matches_reference(shape, scale):
    image, step = generate_texture(*shape), round(scale * UNIT_STEP)
    pyramid = build_image_pyramid(image)
    for region in (-5, -3, 71, 29), (17, 9, 1, 1), (3, 0, 33, 5):
        out = np.empty(region[2] * region[3] + BUFFER_PADDING, np.uint8)
        resample_region(pyramid.pixels, pyramid.table[0], step, region, out, allocate_taps(region[2]))
        assert_array_equal(out[:-BUFFER_PADDING], reference.resample_region(image, step, *region).ravel())


@pytest.mark.parametrize("shape", [(1, 1), (3, 257), (101, 67)])
def test_each_octave_is_half_of_the_previous(shape):
    expected = generate_texture(*shape)
    for octave in get_octave_images(build_image_pyramid(expected)):
        assert_array_equal(octave, expected)
        height, width = ((side + 1) // 2 for side in expected.shape)
        expected = reference.resample_region(expected, 2 * UNIT_STEP, 0, 0, width, height)
