"""The mask file round-trips, and an invalid value is reported with its location."""

import json
from dataclasses import replace

import numpy as np
import pytest
from mask_samples import list_masks, make_mask_track, make_track

from sidelong import Detections
from sidelong.app.errors import MediaError
from sidelong.app.masks import edits
from sidelong.app.masks.keyframes import convert_to_keyframes
from sidelong.app.masks.mask_file import read_mask_file, write_mask_file
from sidelong.app.masks.track import TimeRange, TrackState

VERSION_1_TEXT = """{"format": "sidelong-masks", "version": 1, "sources": [{
  "name": "a.mp4", "sha256": "%s", "size": [320, 240], "searched": {"start": 0, "end": null}, "frame_count": 50,
  "search_fingerprint": "ab", "muted": [{"start": 1, "end": 2}], "cuts": [1.0], "dropped": [], "tracks": [
    {"id": 2, "state": "kept", "keyframes": [{"time": 0, "xyxy": [1, 2, 3, 4], "origin": "detected", "score": 0.5}]},
    {"id": 1, "state": "masked", "keyframes": [
      {"time": 0, "xyxy": [0, 0, 9, 9]}, {"time": 0.08, "xyxy": [4, 0, 9, 9], "gap_after": true},
      {"time": 0.16, "xyxy": [7, 0, 9, 9], "origin": "interpolated"}]}]}]}""" % ("0" * 64)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_file_is_read(tmp_path, encoding):
    (path := tmp_path / "a.masks.json").write_text(VERSION_1_TEXT, encoding)
    mask_track = read_mask_file(path)["a.mp4"]
    assert list_masks(mask_track)[:6] == [{1: 0}, {1: 2}, {1: 4}, {}, {1: 7}, {}]
    assert (mask_track.searched, mask_track.muted, mask_track.cut_times) == (TimeRange(), ((1, 2),), (1,))


def test_written_file_reads_back_equal(tmp_path):
    values = np.random.default_rng(0).random(18)
    face = Detections([np.add(values[:4], (0, 0, 50, 50))], *values[4:8, None], values[8:].reshape(1, 5, 2) * 2000)
    keyframes = convert_to_keyframes(face, 1 / 3)
    first = make_mask_track(make_track(1, 0, 5, padding=1), make_track(2, 9, 12), dropped=keyframes, cut_times=(0.2,))
    first = edits.add_track(edits.set_state(edits.join_tracks(first, [1, 2]), [1], TrackState.REMOVED), keyframes)
    second = replace(make_mask_track(), name='é/"\udcff.jpg', searched=TimeRange(1, 2.5), muted=(TimeRange(3),))
    write_mask_file(path := tmp_path / "a.masks.json", [first, second])
    loaded = read_mask_file(path)
    assert list(loaded.values()) == [first, second] and len(loaded["a.mp4"].dropped) == 1
    assert json.loads(path.read_bytes())["sources"][0]["tracks"][0]["keyframes"][5]["gap_after"] is True


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]}]}]}", "", "is not valid JSON"),
        ("sidelong-masks", "coco", "is not a mask file"),
        ('"version": 1', '"version": 2', "version must be 1 for this release, got 2"),
        ('"kept"', '"Masked"', r'tracks\[0\].state must be one of masked, kept, removed, got "Masked"'),
        ('"kept"', "[]", "state must be one of"),
        ('"id": 2', '"id": 1', "the track id 1 occurs 2 times"),
        ('"id": 2', '"id": true', "id must be a positive integer, got true"),
        ("[1, 2, 3, 4]", "[1, 2, NaN, 4]", r"keyframes\[0\].xyxy must be 4 numbers"),
        ("[1, 2, 3, 4]", "[3, 2, 1, 4]", "track 2: xyxy at 0 s must have x1 < x2"),
        ("0.16", "0.04", "track 1: keyframe times must increase, got 0.04 s"),
        ("0.16", "-1", "time must be a time of 0 seconds or more, got -1"),
        ('"muted"', '"mute"', 'has the unknown key "mute"'),
        ('"end": 2', '"end": 0.5', r"muted\[0\]: end must not precede start"),
        (', "end": null', "", 'searched lacks the key "end"'),
    ],
)
def test_invalid_value_is_reported_with_location(tmp_path, old, new, message):
    (path := tmp_path / "a.masks.json").write_text(VERSION_1_TEXT.replace(old, new))
    with pytest.raises(MediaError, match=f"a.masks.json: .*{message}"):
        read_mask_file(path)
