"""XML cascades as input, and as the model of a detector, a tracker, a command and the window."""

import io
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from classic_cascades import CASCADE_KINDS, make_random_cascade, write_xml_file
from command import in_tmp_path, run_command  # noqa: F401
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_models import create_random_model, generate_texture
from samples import FACE_BOX, PORTRAIT

from sidelong import CascadeClassifier, Detector, ModelError, Tracker, load_model, save_model, save_xml
from sidelong.classic.windows import find_passing_windows
from sidelong.classic.xml_format import read_cascade
from sidelong.model import BoostedLevel

# Both find windows whose right half is the brighter.
NEW = """<?xml version="1.0"?>
<!-- as OpenCV allows ---- and XML does not -->
<opencv_storage><cascade><stageType>BOOST</stageType><featureType>HAAR</featureType>
<height>8</height><width>10</width>
<stages><_><stageThreshold>0.5</stageThreshold><weakClassifiers>
  <_><internalNodes>0 -1 0 0.25</internalNodes><leafValues>-1. 1.</leafValues></_>
</weakClassifiers></_></stages>
<features><_><rects><_>0 0 10 8 -1.</_><_>5 0 5 8 2.</_></rects><tilted>0</tilted></_></features>
</cascade></opencv_storage>"""
OLD = """<opencv_storage><edge type_id="opencv-haar-classifier"><size>10 8</size><stages><_><trees><_><_>
<feature><rects><_>0 0 10 8 -1.</_><_>5 0 5 8 2.</_></rects><tilted>0</tilted></feature>
<threshold>0.25</threshold><left_val>-1.</left_val><right_val>1.</right_val>
</_></_></trees><stage_threshold>0.5</stage_threshold><parent>-1</parent><next>-1</next></_></stages></edge>
</opencv_storage>"""
ENTITIES = '<!DOCTYPE opencv_storage [<!ENTITY a "8">]><opencv_storage>'


def test_old_and_new_formats_give_same_boxes(tmp_path):
    (tmp_path / "new.xml").write_text(NEW)
    (tmp_path / "old.xml").write_text(OLD)
    edge = np.uint8([[0] * 5 + [200] * 5] * 8)
    for name in "new.xml", "old.xml":
        assert CascadeClassifier(name).detectMultiScale(edge, minNeighbors=0).tolist() == [[0, 0, 10, 8]]
        assert CascadeClassifier(name).detectMultiScale(edge[:, ::-1], minNeighbors=0) == ()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (NEW, "", "not XML"),
        ("</cascade></opencv_storage>", "", "not XML, or damaged"),
        ('"1.0"', '"1.0" encoding="unheard-of"', "not XML"),
        (NEW, "<annotation><object/></annotation>", "does not start with <opencv_storage>"),
        ("<opencv_storage>", ENTITIES, "DOCTYPE"),
        ("HAAR", "HOG", "must be HAAR or LBP, got 'HOG'"),
        ("HAAR", "LBP", "nodes and leaves differ"),
        ("<height>8</height>", "", "a <height> is missing"),
        ("<width>10", "<width>2000000000", "sides must be in \\[4, 256\\]"),
        ("<width>10", "<width>ten", "not a number"),
        ("<width>10", "<width>10.5", "not a 32-bit integer"),
        ("5 0 5 8 2.", "5 0 6 8 2.", "feature 0 does not lie in the window"),
        ("5 0 5 8 2.", "5 0 -1 8 2.", "does not lie in the window"),
        ("5 0 5 8 2.", "2147483647 0 2147483647 8 2.", "does not lie in the window"),
        ("5 0 5 8 2.", "5 0 5 8", "must have 5 numbers, got 4"),
        ("<tilted>0", "<tilted>1", "does not lie in the window"),
        ("<rects>", "<rects><_>0 0 1 1 1</_><_>0 0 1 1 1</_>", "rectangles, got 4"),
        ("0 -1 0 0.25", "0 -1 1 0.25", "no such feature"),
        ("0 -1 0 0.25", "0 -1 -1 0.25", "no such feature"),
        ("0 -1 0 0.25", "0 -2 0 0.25", "no leaf"),
        ("0 -1 0 0.25", "1 -1 0 0.25", "no later node"),
        ("0.25</internalNodes><leafValues>", "0.25 1 0 0 0</internalNodes><leafValues>2 ", "no later node"),
        ("-1. 1.<", "-1.<", "nodes and leaves differ"),
        ("-1. 1.<", "-1. nan<", "not a number"),
        ("-1. 1.<", "-1. 1e300<", "too large"),
        ("</stages>", "<_><stageThreshold>0</stageThreshold><weakClassifiers/></_></stages>", "trees are missing"),
    ],
    ids=lambda text: text[:20],
)
@pytest.mark.parametrize("constructor", [CascadeClassifier, Detector])
def test_invalid_file_error_names_file_and_cause(constructor, old, new, message, tmp_path):
    (tmp_path / "invalid.xml").write_text(NEW.replace(old, new, 1))
    with pytest.raises(ModelError, match=rf"^invalid\.xml: .*{message}"):
        constructor("invalid.xml")


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(CASCADE_KINDS), st.integers(0, 10_000), st.sampled_from([0, -1, 1, 3, 12, 255, 1e9, -4e9, np.inf])
)
def test_mutated_file_runs_or_raises_model_error(tmp_path, kind, position, number):
    words = (
        write_xml_file(make_random_cascade(kind, stages=(2,)), tmp_path / "a.xml")
        .read_text()
        .replace(">", "> ")
        .split(" ")
    )
    numbers = [index for index, word in enumerate(words) if word[:1].isdigit()]
    index = numbers[position % len(numbers)]
    words[index] = str(number) + "".join(words[index].partition("<")[1:])
    (tmp_path / "a.xml").write_text(" ".join(words))
    try:
        CascadeClassifier("a.xml").detectMultiScale(generate_texture(30, 30))
    except ModelError as error:
        assert str(error).startswith("a.xml: not a usable cascade")


@pytest.mark.parametrize("kind", CASCADE_KINDS)
def test_cascade_round_trips_through_xml_and_npz(kind, tmp_path):
    cascade, image = make_random_cascade(kind), generate_texture(40, 60)
    model = load_model(write_xml_file(cascade, tmp_path / "a.xml"))
    with (tmp_path / "a.npz").open("wb") as file:
        save_model(model, file)
    for copy in read_cascade(tmp_path / "a.xml"), load_model("a.npz").boosted_levels[0].views[0]:
        assert np.array_equal(find_passing_windows(copy, image, (1, 1)), find_passing_windows(cascade, image, (1, 1)))
    (summary,) = model.summarize_views()
    assert summary.mean.shape == (10, 13) and summary.features and "3 stages" in model.describe()["level 1"]


def test_save_xml_rejects_unsupported_models(tmp_path):
    model = load_model(write_xml_file(make_random_cascade("stumps"), tmp_path / "a.xml"))
    wide = replace(model, levels=(BoostedLevel((make_random_cascade("stumps", max_rectangles=4),)),))
    for unsupported in (
        create_random_model(),
        wide,
        replace(model, levels=(BoostedLevel(model.boosted_levels[0].views * 2),)),
    ):
        with pytest.raises(ModelError, match="OpenCV's format"):
            save_xml(unsupported, io.BytesIO())
    with pytest.raises(ModelError, match="mixed"):
        replace(model, levels=(*model.levels, *create_random_model(networks=1).networks))


@pytest.fixture
def face_xml(tmp_path):
    with (tmp_path / "face.xml").open("wb") as file:
        save_xml(load_model("viola-jones"), file)
    return tmp_path / "face.xml"


def matches_face(xyxy):
    return abs(np.reshape(xyxy, (2, 2)).mean(0) - FACE_BOX.reshape(2, 2).mean(0)).max() < 12 < xyxy[2] - xyxy[0] - 70


def test_xml_cascade_detects_and_tracks(face_xml):
    detector = Detector(face_xml, threads=1)
    (face,) = faces = detector.detect(PORTRAIT)
    assert matches_face(face.xyxy) and face.yaw is None
    assert Detector(face_xml, max_roll=180, threads=3).detect(PORTRAIT) == faces == detector.inspect(PORTRAIT).faces
    assert not len(Detector(face_xml, max_size=40).detect(PORTRAIT)) and not len(detector.detect(PORTRAIT[:0]))
    tracker = Tracker(detector)
    tracked = [tracker.update(np.roll(PORTRAIT, step, 1), step / 30) for step in range(10)]
    assert [faces.track_id.tolist() for faces in tracked] == [[1]] * 10


def test_commands_accept_xml_cascade(face_xml, tmp_path):
    cv2.imwrite("face.png", PORTRAIT)
    ((face,),) = (record["faces"] for record in run_command("detect", "face.png", "--model", face_xml).records)
    assert matches_face(face["xyxy"])
    assert run_command("detect", "face.png", "--model", face_xml, "--blur", "--output", "redacted.png").status == 0
    assert abs(cv2.imread("redacted.png").astype(int) - PORTRAIT)[80:130, 90:140].mean() > 10
    (tmp_path / "labels.csv").write_text("image,x,y,w,h\nface.png,68,52,92,106")
    assert "100" in run_command("eval", face_xml, "--data", "labels.csv").out
    assert "stages of Haar features" in run_command("info", face_xml).out
    status, _, stderr = run_command("detect", "face.png", "--model", "gone.xml")
    assert status == 1 and len(stderr.splitlines()) == 1 and "gone.xml" in stderr


def test_window_accepts_xml_cascade(open_window, face_xml):
    cv2.imwrite("face.png", PORTRAIT)
    driver = open_window("face.png", show_inspector=True)
    driver.drop_file(face_xml)
    driver.wait_until(lambda: driver.window.control_panel.model_box.currentText() == "face.xml")
    result = driver.wait_for_result(lambda result: result.inspection and result.faces.yaw is None)
    assert matches_face(result.faces.xyxy[0])


def test_default_model_does_not_import_classic_kernels():
    program = "import sys, sidelong; sidelong.Detector().warm_up(); print(*sys.modules)"
    assert "sidelong.kernels.classic_scan" not in subprocess.check_output([sys.executable, "-c", program], text=True)
