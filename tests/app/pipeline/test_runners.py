"""The live and file frame loops."""

import pytest
from window_driver import get_face_center_region, make_portrait

from sidelong import Detector
from sidelong.app.masks.redaction import Redaction
from sidelong.app.pipeline.file_runner import run_file
from sidelong.app.pipeline.live_runner import LiveRunner
from sidelong.app.pipeline.processor import FrameProcessor
from sidelong.app.sources.frame import Frame
from sidelong.app.sources.frame_source import LiveFrame


class ListSink(list):
    write_frame = list.append


def make_frames(frame_count):
    return [Frame(make_portrait(), index, index / 25) for index in range(frame_count)]


def make_invalid_frame():
    return Frame(make_portrait()[..., :2], 1, 0.04)


@pytest.mark.parametrize("is_live", [True, False])
def test_every_sink_receives_every_frame_masked(is_live):
    processor = FrameProcessor(Detector(), blur=Redaction("solid"))
    sinks = [ListSink(), ListSink()]
    if is_live:
        LiveRunner(processor, sinks).run_loop(map(LiveFrame, make_frames(4)))
    else:
        assert list(run_file(processor, None, make_frames(4), sinks)) == sinks[0]
    assert sinks[0] == sinks[1] and [result.frame.index for result in sinks[0]] == [0, 1, 2, 3]
    assert all(result.is_masked and not result.frame.image[get_face_center_region()].any() for result in sinks[0])


@pytest.mark.parametrize(("blur", "expected_indices"), [(None, [0, 1, 2]), (Redaction(), [0, 2])])
def test_live_runner_reports_detection_error_and_drops_frame_that_needs_masks(blur, expected_indices):
    frames, sink, errors = make_frames(3), ListSink(), []
    frames[1] = make_invalid_frame()
    LiveRunner(FrameProcessor(Detector(), blur=blur), [sink], errors.append).run_loop(map(LiveFrame, frames))
    assert [result.frame.index for result in sink] == expected_indices
    assert [type(error) for error in errors] == [ValueError]


def test_live_runner_raises_detection_error_without_handler():
    with pytest.raises(ValueError, match="image"):
        LiveRunner(FrameProcessor(Detector()), []).run_loop([LiveFrame(make_invalid_frame())])
