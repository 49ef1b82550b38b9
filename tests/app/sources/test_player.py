from types import SimpleNamespace

import cv2
import pytest
from samples import decode_frame_number, make_numbered_image, write_numbered_video, write_video
from waiting import WAIT_TIMEOUT, wait_until

from sidelong.app.errors import MediaError
from sidelong.app.sources import frame_source
from sidelong.app.sources import player as player_module
from sidelong.app.sources.clips import open_clip
from sidelong.app.sources.player import Player

TIMESTAMPS_MS = [0, 40, 80, 200, 210, 220, 400, 440, 480, 520, 560, 600]


class FakeClockPlayer(Player):
    """A player whose clock advances only during waits, and by `frame_cost` seconds for each published frame."""

    def __init__(self, clip, monkeypatch, frame_cost=0.0, loop=False):
        super().__init__("test", clip, loop)
        self.now, self.frame_cost, self.log = 0.0, frame_cost, []
        monkeypatch.setattr(player_module, "time", SimpleNamespace(monotonic=lambda: self.now))

    def _wait_until(self, predicate, timeout=None):
        self.now += timeout or 0
        return super()._wait_until(predicate, None if timeout is None else 0)

    def _publish_frame(self, frame, error_message=None):
        self.log.append((decode_frame_number(frame.image), round(self.now * 1000), self._segment_index))
        self.now += self.frame_cost
        super()._publish_frame(frame, error_message)

    def play_clip(self, until=None):
        self.start()
        wait_until(until or (lambda: not self.is_playing))
        self.close(timeout=WAIT_TIMEOUT)
        return zip(*self.log, strict=True)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_numbered_video(tmp_path_factory.mktemp("player") / "uneven.mp4", TIMESTAMPS_MS)


@pytest.fixture
def start_paused():
    players = []

    def start_player(path):
        player = Player(path.name, open_clip(path))
        players.append(player)
        player.set_playing(False)
        player.start()
        return player

    yield start_player
    for player in players:
        player.close(timeout=WAIT_TIMEOUT)


def take_frame_number(player):
    return decode_frame_number(player.slot.take(WAIT_TIMEOUT).frame.image)


@pytest.mark.parametrize("speed", [0.5, 1, 2])
def test_player_publishes_each_frame_at_its_timestamp(video, monkeypatch, speed):
    player = FakeClockPlayer(open_clip(video), monkeypatch)
    player.set_speed(speed)
    numbers, times, segments = player.play_clip()
    assert numbers == tuple(range(12))
    assert times == tuple(time / speed for time in TIMESTAMPS_MS)
    assert len(set(segments)) == 1


def test_player_drops_late_frames_to_stay_in_real_time(video, monkeypatch):
    numbers, times, _ = FakeClockPlayer(open_clip(video), monkeypatch, frame_cost=0.2).play_clip()
    assert list(numbers) == sorted(set(numbers))
    assert len(numbers) <= 6
    assert numbers[-1] == 11
    assert times[-1] <= 600 + 2 * 200


def test_loop_starts_new_segment(video, monkeypatch):
    player = FakeClockPlayer(open_clip(video), monkeypatch, loop=True)
    numbers, times, segments = player.play_clip(until=lambda: len(player.log) > 13)
    assert numbers[10:14] == (10, 11, 0, 1)
    assert times[12] > times[11]  # the last frame is displayed for its full duration
    assert segments[10] == segments[11] != segments[12] == segments[13]


def test_play_at_end_restarts_clip(video, monkeypatch):
    player = FakeClockPlayer(open_clip(video), monkeypatch)
    player.start()
    wait_until(lambda: not player.is_playing)
    player.set_playing(True)
    wait_until(lambda: not player.is_playing)
    player.close(timeout=WAIT_TIMEOUT)
    assert [number for number, *_ in player.log] == 2 * list(range(12))


def test_seek_returns_frame_displayed_at_time(video, start_paused):
    player = start_paused(video)
    assert take_frame_number(player) == 0
    for seconds, number in [(0.399, 5), (0.21, 4), (0.4, 6), (99, 11), (0.199, 2), (-1, 0)]:
        player.seek(seconds)
        assert take_frame_number(player) == number
    player.seek_relative(0.2)
    assert take_frame_number(player) == 3


def test_step_frame_visits_every_frame_in_both_directions(video, start_paused):
    player = start_paused(video)
    visited = [take_frame_number(player)]
    for forward in 11 * [True] + 11 * [False]:
        player.step_frame(forward)
        visited.append(take_frame_number(player))
    assert visited == [*range(12), *range(10, -1, -1)]
    player.step_frame(forward=False)
    player.step_frame(forward=True)
    assert take_frame_number(player) == 1


def test_truncated_video_plays_and_reports_error(tmp_path, monkeypatch):
    path = write_numbered_video(tmp_path / "cut.mkv", range(0, 4000, 200))
    path.write_bytes(path.read_bytes()[:-400])
    player = FakeClockPlayer(open_clip(path), monkeypatch)
    numbers, _, _ = player.play_clip()
    assert numbers[:3] == (0, 1, 2)
    assert player.error_message.startswith(f"{path}: ends early")


def test_step_frame_passes_invalid_image_in_directory(tmp_path, start_paused):
    for number in (1, 2, 10):
        cv2.imwrite(str(tmp_path / f"{number}.png"), make_numbered_image(number))
    (tmp_path / "3.jpg").write_text("not an image")
    player = start_paused(tmp_path)
    assert take_frame_number(player) == 1
    player.seek(4)
    assert wait_until(lambda: player.error_message).startswith(f"{tmp_path / '3.jpg'}: ")
    player.slot.take(0)
    player.step_frame(forward=True)
    assert take_frame_number(player) == 10
    wait_until(lambda: player.error_message is None)


def test_open_clip_rejects_directory_without_images(tmp_path):
    with pytest.raises(MediaError, match="contains no images"):
        open_clip(tmp_path)


def test_heap_is_trimmed_during_playback(tmp_path, monkeypatch):
    path = write_video(tmp_path / "long.mp4", 40 * [make_numbered_image(0)], range(0, 1600, 40))
    player = FakeClockPlayer(open_clip(path), monkeypatch)
    frame_counts = []
    monkeypatch.setattr(frame_source, "trim_heap", lambda: frame_counts.append(player.frame_count))
    player.play_clip()
    assert frame_counts == [30, 40]
