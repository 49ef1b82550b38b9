import pytest
from samples import add_edit_list, make_noise_frames, truncate_file, write_animation, write_video

from sidelong.app.errors import MediaError
from sidelong.app.sources.time_range import TimeRange
from sidelong.app.sources.video import VideoFile

VARIABLE_TIMES = [*range(0, 400, 20), *range(400, 4400, 200)]  # milliseconds


def write_concatenated_video(path):
    path.write_bytes(write_video(path, make_noise_frames(20), VARIABLE_TIMES[10:30]).read_bytes() * 2)
    return path


WRITERS = {
    **dict.fromkeys(["a.mp4", "a.mkv", "a.ts"], lambda path: write_video(path, make_noise_frames(40), VARIABLE_TIMES)),
    **dict.fromkeys(["a.avi", "a.mpg"], lambda path: write_video(path, make_noise_frames(100), codec="mpeg2video")),
    "a.h264": lambda path: write_video(path, make_noise_frames(100)),
    "a.gif": lambda path: write_animation(path, [40] * 3 + [700] * 5),
    "joined.ts": write_concatenated_video,
    "edited.mp4": lambda path: add_edit_list(write_video(path, make_noise_frames(120)), (0.48, 4)),
}


@pytest.mark.parametrize("time_range", [TimeRange(), TimeRange(0, 1), TimeRange(0.11, 0.12), TimeRange(2.51, 3.1)])
@pytest.mark.parametrize("name", WRITERS)
def test_range_gives_the_frames_of_a_full_read(tmp_path, name, time_range):
    with VideoFile(path := WRITERS[name](tmp_path / name)) as video:
        frames = list(video.read_frames())
    first_index = max(frame.index for frame in frames if frame.time <= time_range.start)
    expected = [frame for frame in frames[first_index:] if frame.time < time_range.end - 1e-6]
    with VideoFile(path) as video:
        actual = list(video.read_range(time_range))
    assert [frame.index for frame in actual] == [frame.index for frame in expected]
    assert [frame.time for frame in actual] == pytest.approx([frame.time for frame in expected])
    assert all((a.image == b.image).all() for a, b in zip(actual, expected, strict=True))
    assert video.damage_message is None


@pytest.mark.parametrize("start", [0.4, 1e6])
def test_range_after_the_end_is_refused(tmp_path, start):
    path = write_video(tmp_path / "a.mp4", make_noise_frames(10))
    with VideoFile(path) as video, pytest.raises(MediaError, match=r"a.mp4: ends at 0.40 s"):
        next(video.read_range(TimeRange(start)))


@pytest.mark.parametrize(("end", "is_damaged"), [(0.5, False), (3.9, True)])
def test_truncation_is_reported_only_inside_the_range(tmp_path, end, is_damaged):
    with VideoFile(truncate_file(write_video(tmp_path / "a.mkv", make_noise_frames(100)), 0.6)) as video:
        list(video.read_range(TimeRange(0, end)))
    assert bool(video.damage_message) == is_damaged


def test_corruption_inside_the_range_is_reported(tmp_path):
    data = bytearray(write_video(path := tmp_path / "a.mp4", make_noise_frames(100)).read_bytes())
    data[len(data) // 10 : len(data) // 5] = bytes(len(data) // 5 - len(data) // 10)
    path.write_bytes(data)
    with VideoFile(path) as video:
        list(video.read_range(TimeRange(0, 2)))
    assert "is corrupt" in video.damage_message
