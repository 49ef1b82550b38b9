"""Edits are pure functions, and none drops a mask that it was not asked to drop."""

import pytest
from mask_samples import FRAME_TIMES, list_masks, make_mask_track, make_track

from sidelong.app.masks import edits
from sidelong.app.masks.edits import FacePoint
from sidelong.app.masks.keyframes import create_keyframes
from sidelong.app.masks.track import TimeRange, TrackState

TWO_PEOPLE = make_mask_track(make_track(1, 0, 20), make_track(2, 10, 30, x=100))
MANUAL = edits.add_track(make_mask_track(), create_keyframes([0.4, 1.2], [(0, 0, 9, 9), (40, 0, 49, 9)]))


@pytest.mark.parametrize("state", [TrackState.KEPT, TrackState.REMOVED])
def test_set_state_unmasks_one_track_and_leaves_original_unchanged(state):
    edited = edits.set_state(TWO_PEOPLE, [1], state)
    assert (list_masks(edited)[15], list_masks(TWO_PEOPLE)[15]) == ({2: 115}, {1: 15, 2: 115})
    assert edited.tracks[0].keyframes is TWO_PEOPLE.tracks[0].keyframes
    assert edits.set_state(edited, [1], TrackState.MASKED) == TWO_PEOPLE


def test_manual_track_is_interpolated_between_keyframes():
    assert list_masks(MANUAL) == [{1: 2 * (index - 10)} if 10 <= index <= 30 else {} for index in range(50)]
    moved = edits.set_keyframe(MANUAL, 1, 0.8, (100, 0, 109, 9))
    assert [list_masks(moved)[index][1] for index in (10, 15, 20, 25, 30)] == [0, 50, 100, 70, 40]
    assert edits.remove_keyframe(moved, 1, 0.8) == MANUAL


def test_set_keyframe_reinterpolates_padding_and_keeps_span():
    edited = edits.set_keyframe(make_mask_track(make_track(1, 0, 20, padding=5)), 1, FRAME_TIMES[18], (48, 10, 68, 30))
    assert [masks[1] for masks in list_masks(edited)[14:21]] == [14, 15, 26, 37, 48, 34, 20]


@pytest.mark.parametrize(("first", "last"), [(15, 20), (0, 49), (20, 20), (35, 40)])
def test_set_span_trims_or_holds_nearest_box(first, last):
    masks = list_masks(edits.set_span(MANUAL, 1, FRAME_TIMES[first], FRAME_TIMES[last]))
    assert masks == [{1: min(max(2 * index - 20, 0), 40)} if first <= index <= last else {} for index in range(50)]


@pytest.mark.parametrize("mask_track", [MANUAL, make_mask_track(make_track(1, 10, 30))])
def test_split_and_join_keep_every_box(mask_track):
    split = edits.split_track(mask_track, 1, FRAME_TIMES[17])
    expected = [{1 + (index >= 17): x for x in masks.values()} for index, masks in enumerate(list_masks(mask_track))]
    assert list_masks(split) == expected
    assert list_masks(edits.join_tracks(split, [2, 1])) == list_masks(mask_track)


def test_join_adds_no_box_between_tracks_and_masks_if_either_was_masked():
    separate = make_mask_track(make_track(1, 30, 40), make_track(2, 0, 10))
    joined = edits.join_tracks(edits.set_state(separate, [1], TrackState.KEPT), [1, 2])
    assert list_masks(joined) == [dict(zip([1], masks.values(), strict=False)) for masks in list_masks(separate)]


def test_join_prefers_detections_to_overlapping_padding():
    separate = make_mask_track(make_track(1, 0, 25, padding=8), make_track(2, 12, 40, x=100, padding=8))
    masks = list_masks(edits.join_tracks(separate, [1, 2]))
    assert [frame[1] for frame in masks[:41]] == [*range(18), *range(118, 141)]


def test_keep_face_spares_track_under_point():
    assert list_masks(edits.keep_face(TWO_PEOPLE, FacePoint(125, 20, 0.61)))[15] == {1: 15}


def test_set_muted_merges_overlapping_ranges():
    ranges = [TimeRange(5, 6), TimeRange(1, 3), TimeRange(2, 2.5), TimeRange(3, 4)]
    assert edits.set_muted(MANUAL, ranges).muted == ((1, 4), (5, 6))


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (edits.set_state, ([7], TrackState.KEPT), "no track with the id 7"),
        (edits.join_tracks, ([1, 2],), "two of them show a face at 0.4 s"),
        (edits.join_tracks, ([1],), "at least 2 tracks"),
        (edits.split_track, (1, 0), r"time must be in \(0, 0.8\]"),
        (edits.set_keyframe, (1, 0.4, (5, 5, 5, 9)), "x1 < x2"),
        (edits.remove_keyframe, (1, 0.41), "no keyframe at 0.41 s"),
        (edits.set_span, (1, 2, 1), "start_time <= end_time"),
        (edits.set_muted, ([TimeRange(2, 2)],), "start < end"),
        (edits.keep_face, (FacePoint(99, 99, 0.6),), "no face at 99,99@0.6; .* are at 125,20@0.6 25,20@0.6"),
    ],
)
def test_invalid_edit_is_rejected(edit, arguments, message):
    with pytest.raises(ValueError, match=message):
        edit(TWO_PEOPLE, *arguments)
