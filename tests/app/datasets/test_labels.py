import json
import re

import cv2
import numpy as np
import pytest
from samples import EXIF_TRANSFORMS, write_photo

from sidelong.app.datasets import read_labels
from sidelong.app.errors import MediaError

BLANK_IMAGE = np.zeros((100, 200, 3), np.uint8)
EXPECTED = {"a 1": [[10, 20, 50, 70], [100, 10, 150.5, 60]], "b": []}


def make_coco_json(name="a 1.jpg", size=(200, 100), box=(10, 20, 40, 50), **fields):
    images = [{"id": 7, "file_name": name, "width": size[0], "height": size[1]}, {"id": 8, "file_name": "b.jpg"}]
    boxes = [(1, box), (2, (0, 0, 9, 9)), (1, (100, 10, 50.5, 50))]
    annotations = [{"image_id": 7, "category_id": kind, "bbox": bbox} | fields for kind, bbox in boxes]
    categories = [{"id": 1, "name": "Cat"}, {"id": 2, "name": "dog"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories}, indent=1)


def make_voc_xml(*objects, name="renamed.jpg"):
    bndbox = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    elements = [
        f"<object><name>{kind}</name><bndbox>{bndbox.format(*box)}</bndbox></object>\n" for kind, *box in objects
    ]
    size = "<size><width>200</width><height>100</height></size>"
    return f'<?xml version="1.0"?>\n<annotation><filename>{name}</filename>{size}\n{"".join(elements)}</annotation>'


VOC = make_voc_xml(("cat", 10, 20, 50, 70), ("dog", 0, 0, 9, 9), ("Cat", 100, 10, 150.5, 60))
YOLO = "0 0.15 0.45 0.2 0.5\n1 0.1 0.1 0.1 0.1\n0 0.62625 0.35 0.2525 0.5\n"
YOLO_POLYGONS = "0 0.05 0.2 0.25 0.3 0.1 0.7\n0 0.5 0.1 0.7525 0.1 0.7525 0.6 0.5 0.6\n"
CSV_VARIANTS = {
    "own": "image,x,y,w,h\nimages/a 1.jpg,10,20,40,50\nimages/b.jpg,,,,\nimages/a 1.jpg,100,10,50.5,50\n",
    "spreadsheet": "My cats\n;;;;\nImage; X; Y; Width; Height\na 1.jpg;10;20;40;50\na 1.jpg;100;10;50,5;50\nb.jpg\n",
    "tensorflow": "filename\twidth\theight\tclass\txmin\tymin\txmax\tymax\na 1.jpg\t200\t100\tcat\t10\t20\t50\t70\n"
    "a 1.jpg\t200\t100\tcat\t100\t10\t150.5\t60\nb.jpg\t200\t100\tdog\t0\t0\t9\t9\n",
    "makesense": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
    "cat,10,20,40,50,a 1.jpg,200,100\ncat,100,10,50.5,50,A 1.JPG,200,100\ndog,0,0,9,9,b.jpg,200,100\n",
    "vott": '"image","xmin","ymin","xmax","ymax","label"\n"a 1.jpg",10,20,50,70,"cat"\n'
    '"a 1.jpg",100,10,150.5,60,"cat"\n"b.jpg",0,0,9,9,"dog"\n',
    "retinanet": "C:\\my\\images\\a 1.jpg,10,20,50,70,cat\nimages\\a 1.jpg,100,10,150.5,60,cat\nimages/b.jpg,,,,,\n",
}
# The image directory, the label files, and each path that identifies the data set.
DATASETS = {
    **{name: ("images", {"labels.CSV": text}, ["labels.CSV", "."]) for name, text in CSV_VARIANTS.items()},
    "coco": ("train17", {"annotations/boxes_train17.json": make_coco_json()}, ["annotations/boxes_train17.json", "."]),
    "roboflow coco": (".", {"_annotations.coco.json": make_coco_json(), "README.txt": "Hello"}, ["."]),
    "voc": ("JPEGImages", {"Annotations/a 1.xml": VOC, "Annotations/b.xml": make_voc_xml()}, [".", "Annotations"]),
    "labelimg voc": (".", {"1.XML": VOC.replace("renamed", "a 1"), "b.xml": make_voc_xml()}, ["."]),
    "labelimg yolo": (".", {"a 1.txt": YOLO, "classes.txt": "cat\ndog\n"}, ["."]),
    "ultralytics": (
        "images/val",
        {"labels/val/a 1.txt": YOLO, "labels/val/b.txt": "", "data.yaml": "names:\n  0: cat\n  1: no\n"},
        [".", "data.yaml", "images/val", "labels/val"],
    ),
    "roboflow yolo": (
        "a/images",
        {"a/labels/A 1.TXT": YOLO_POLYGONS, "data.yaml": "names: ['cat']"},
        ["a", "data.yaml"],
    ),
    "opencv": (
        "img",
        {"info.dat": "img/a 1.jpg  2  10 20 40 50\t100 10 50.5 50\n", "bg.txt": "img\\b.jpg\n", "cascade.xml": ""},
        ["info.dat", "."],
    ),
    "opencv, a line a box": (
        ".",
        {"pos.txt": 'a 1.jpg 1 10 20 40 50\nb.jpg 0\n"a 1.jpg" 1 100 10 50.5 50\n'},
        ["pos.txt"],
    ),
}
TEXT_VARIANTS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
}


def write_dataset(root, image_directory, files):
    for name in ("a 1.jpg", "b.jpg"):
        write_photo(root / image_directory / name, BLANK_IMAGE)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("kind", DATASETS)
def test_all_formats_yield_identical_boxes(tmp_path, kind, variant):
    image_directory, files, names = DATASETS[kind]
    write_dataset(tmp_path, image_directory, {name: TEXT_VARIANTS[variant](text) for name, text in files.items()})
    label = "CAT" if any(re.search(r"\bcat\b", text, re.I) for text in files.values()) else None
    for name in names:
        images = read_labels(tmp_path / name, label)
        assert [(i.path.stem, i.xyxy.astype(float).round(2).tolist()) for i in images] == list(EXPECTED.items())
        assert all(i.path.is_file() and i.xyxy.dtype == np.float32 and not i.ignore.any() for i in images)


def test_csv_optional_columns_align_with_boxes(tmp_path):
    points = ",".join(f"{p}_{axis}" for p in ("eye1", "eye2", "nose", "mouth1", "mouth2") for axis in "xy")
    rows = "b.jpg,1,1,5,5,TRUE,,web\nb.jpg,2,2,5,5,0,-30,lab,0,1,2,3,4,5,6,7,8,9"
    write_dataset(tmp_path, ".", {"a.csv": f"image,x,y,w,h,ignore,yaw,source,{points}\n{rows}"})
    (image,) = read_labels(tmp_path)
    assert (image.ignore.tolist(), image.source.tolist(), image.roll) == ([True, False], ["web", "lab"], None)
    np.testing.assert_equal(image.yaw, [np.nan, -30])
    assert image.landmarks[1, 2].tolist() == [4, 5]


@pytest.mark.parametrize(
    "files",
    [{"a.json": make_coco_json(iscrowd=1)}, {"a 1.xml": VOC.replace("<bndbox>", "<difficult>1</difficult><bndbox>")}],
)
def test_crowd_and_difficult_boxes_are_ignored(tmp_path, files):
    write_dataset(tmp_path, ".", files)
    assert read_labels(tmp_path, "cat")[0].ignore.tolist() == [True, True]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("tool_applies_exif", [True, False])
def test_boxes_follow_exif_orientation(tmp_path, orientation, tool_applies_exif):
    upright = BLANK_IMAGE.copy()
    upright[20:70, 10:50] = 255
    displayed = upright if tool_applies_exif else EXIF_TRANSFORMS[orientation](upright)
    labels = json.loads(make_coco_json(size=displayed.shape[1::-1], box=cv2.boundingRect(displayed[..., 0].copy())))
    write_dataset(tmp_path, ".", {"a.json": json.dumps(labels | {"annotations": labels["annotations"][:1]})})
    write_photo(tmp_path / "a 1.jpg", upright, orientation)
    assert read_labels(tmp_path)[0].xyxy.tolist() == [[10, 20, 50, 70]]


def test_yolo_coordinates_refer_to_upright_image(tmp_path):
    write_dataset(tmp_path, ".", {"a 1.txt": YOLO})
    write_photo(tmp_path / "a 1.jpg", BLANK_IMAGE, 6)
    assert read_labels(tmp_path, "0")[0].xyxy[0].round().tolist() == [10, 20, 50, 70]


def test_duplicate_file_names_resolve_by_split(tmp_path):
    write_dataset(
        tmp_path, "train", {"annotations/val.json": make_coco_json(), "annotations/all.json": make_coco_json()}
    )
    write_dataset(tmp_path, "val", {})
    assert {image.path.parent.name for image in read_labels(tmp_path / "annotations/val.json", "cat")} == {"val"}
    with pytest.raises(MediaError, match=r"image 1: 'a 1\.jpg' could be"):
        read_labels(tmp_path / "annotations/all.json", "cat")


HEADER = "image,x,y,w,h\n\nb.jpg,1,1,5,5\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", HEADER + "c.jpg,1,1,5,5", "line 4: there is no file 'c.jpg'"),
        ("a.csv", HEADER + "b.jpg,1,1,0,5", "line 4: the box is empty"),
        ("a.csv", HEADER + "b.jpg,0,1,1e-30,5", "line 4: the box is empty"),
        ("a.csv", HEADER + "b.jpg,1,1,5,601", "line 4: the box is far larger than its image, which is 200 x 100"),
        ("a.csv", "image,x,y,w,h,frame\nb.jpg,1,100,5,5,", "line 2: the box lies outside"),
        ("a.csv", HEADER + "b.jpg,1,100,5,5", "line 4: the box lies outside its image, which is 200 x 100"),
        ("a.csv", HEADER + "b.jpg,1,1,5", "line 4: a box needs all four"),
        ("a.csv", HEADER + "b.jpg,1,1,5,5,5", "line 4: more cells"),
        ("a.csv", HEADER + 'b.jpg,"1,234",1,5,5', "line 4: x: '1,234' is not a plain number"),
        ("a.csv", HEADER + "b.jpg,0.1,0.1,0.5,0.5", "line 4: .*not fractions"),
        ("a.csv", HEADER + "a.csv,1,1,5,5", "line 4: .*is not an image"),
        ("a.csv", "b.jpg,1,1,5,5,0", "needs a header"),
        ("a.csv", "image,x,y,w,h,x\nb.jpg", "has two columns named x"),
        ("a.json", make_coco_json(name="c.jpg"), "image 1: there is no file 'c.jpg'"),
        ("a.json", make_coco_json(size=(400, 200)), "image 1: .*is 200 x 100, but was labelled as 400 x 200"),
        ("a.json", make_coco_json(box=(1, 1, -5, 5)), "annotation 1: the box is empty"),
        ("a.json", make_coco_json(box=None), "annotation 1: bbox needs four numbers"),
        ("a.json", make_coco_json(image_id=9), "annotation 1: no image has the id 9"),
        ("a.json", make_coco_json(image_id="9" * 99), "annotation 1: no image has the id '9{39}$"),
        ("a.json", make_coco_json()[:50], ".*line [0-9]"),
        ("a.json", "[]", "is not in the COCO format"),
        ("b.xml", make_voc_xml(("cat", 1, 1, 5, 5), ("cat", 300, 1, 305, 5)), "object 2: the box lies outside"),
        ("b.xml", make_voc_xml(("cat", 1, 1, "", 5)), "object 1: it needs a bndbox"),
        ("c.xml", make_voc_xml(), "there is no file 'renamed.jpg'"),
        ("b.xml", VOC[:99], ".*line [0-9]"),
        ("b.txt", "0 0.5 0.5 0.1 0.1\n0 50 50 10 10", "line 2: .*from 0 to 1"),
        ("b.txt", "0 0.5 0.5 0.1", "line 1: a row needs"),
        ("info.dat", "b.jpg 2 1 1 5 5", "line 1: a count of 2 needs 8 numbers"),
        ("info.dat", "b.jpg 0\nc.jpg 0", "line 2: there is no file 'c.jpg'"),
    ],
)
def test_error_names_file_and_row(tmp_path, name, text, message):
    write_dataset(tmp_path, ".", {name: text})
    with pytest.raises(MediaError, match=f"{name}: {message}"):
        read_labels(tmp_path, "cat" if "cat" in text.lower() else None)


def test_empty_positive_list_is_rejected_despite_negatives(tmp_path):
    write_dataset(tmp_path, ".", {"info.dat": "", "bg.txt": "b.jpg"})
    with pytest.raises(MediaError, match=r"info\.dat: lists no images"):
        read_labels(tmp_path)


def test_yolo_label_file_without_image_is_rejected(tmp_path):
    write_dataset(tmp_path, ".", {"b.txt": YOLO, "c.txt": YOLO})
    with pytest.raises(MediaError, match=r"c\.txt: there is no image"):
        read_labels(tmp_path)


@pytest.mark.parametrize(("label", "message"), [(None, r"\('cat', 'dog'\); --label"), ("cow", "it has 'cat', 'dog'")])
def test_multiple_classes_require_valid_label(tmp_path, label, message):
    write_dataset(tmp_path, ".", {"a.json": make_coco_json()})
    with pytest.raises(MediaError, match=message):
        read_labels(tmp_path, label)


@pytest.mark.parametrize(
    ("names", "message"),
    [("\n\t0: cat", "line 2: found character"), (r'"\UFFFFFFFF"', ""), (r'"\U00FFFFFF"', ""), ("[" * 5000, "")],
    ids=lambda text: text[:12],
)
def test_invalid_data_yaml_is_rejected(tmp_path, names, message):
    write_dataset(tmp_path, ".", {"b.txt": YOLO, "data.yaml": f"names: {names}"})
    with pytest.raises(MediaError, match=rf"data\.yaml: {message}[^\n]+$"):
        read_labels(tmp_path)


def test_unrelated_yaml_files_are_skipped(tmp_path):
    unrelated_files = {"app.yaml": "namespace: a\nhostnames: [b]", "charts.yml/a": ""}
    write_dataset(tmp_path, ".", {"b.txt": YOLO, "data.yaml": "names: [cat, dog]"} | unrelated_files)
    assert [len(image.xyxy) for image in read_labels(tmp_path, "dog")] == [0, 1]


def test_long_csv_cell_does_not_inflate_column(tmp_path):
    write_dataset(
        tmp_path, ".", {"a.csv": "image,x,y,w,h,source\nb.jpg,1,1,5,5," + "w" * 10_000 + "\nb.jpg,1,1,5,5,w" * 9}
    )
    (image,) = read_labels(tmp_path)
    assert [len(source) for source in image.source] == [10_000] + [1] * 9 and image.source.nbytes < 1000


@pytest.mark.parametrize(("name", "megabytes"), [("a.csv", 200), ("a.json", 600), ("data.yaml", 1)])
def test_oversized_label_file_is_rejected(tmp_path, name, megabytes):
    with (tmp_path / name).open("wb") as file:
        file.truncate(megabytes * 10**6 + 1)
    with pytest.raises(MediaError, match=f"{name}: is over the limit of {megabytes} MB"):
        read_labels(tmp_path / name)


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["10,125", "20,250"], [10.125, 20.25]),
        (";", ["1.010,5", "20"], [1010.5, 20]),
        (";", ["1.010", "20,5"], [1010, 20.5]),
        (";", ["1\xa0010,5", "20"], [1010.5, 20]),
        (";", ["10.125", "20"], [10.125, 20]),
        (";", ["1,010", "20.5"], [1010, 20.5]),
        ("\t", ["10,125", "20,5"], [10.125, 20.5]),
        (",", ['"1,010.5"', "20"], [1010.5, 20]),
    ],
)
def test_csv_decimal_separator_is_inferred_per_file(tmp_path, delimiter, cells, expected):
    rows = [["image", "x", "y", "w", "h"], ["a.jpg", *cells, "5", "5"]]
    (tmp_path / "a.csv").write_text("\n".join(map(delimiter.join, rows)), "utf-8")
    write_photo(tmp_path / "a.jpg", np.zeros((50, 1100, 3), np.uint8))
    assert read_labels(tmp_path)[0].xyxy[0, :2].tolist() == expected


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", "image,x,y,w,h,label\ncafé.jpg,1,1,5,5,café", "cp1252"),
        ("a.csv", "image,x,y,w,h,label\nb.jpg,1,1,5,5,café", "cp1252"),
        ("a.csv", "image,x,y,w,h\nb.jpg,1,1,5,5", "utf-16"),
        ("info.dat", "café.jpg 1 1 1 5 5", "cp1252"),
        ("a.json", make_coco_json().replace("Cat", "café"), "cp1252"),
        ("b.xml", make_voc_xml(("café", 1, 1, 5, 5)), "cp1252"),
        ("data.yaml", "names: [café]", "cp1252"),
    ],
    ids=lambda value: value[:12],
)
def test_error_names_encoding_of_non_utf8_file(tmp_path, name, text, encoding):
    write_dataset(tmp_path, ".", {})
    write_photo(tmp_path / "café.jpg", BLANK_IMAGE)
    (tmp_path / name).write_bytes(text.encode(encoding))
    with pytest.raises(MediaError, match=f"{name}: .*encoding is not UTF-8"):
        read_labels(tmp_path / name, "café")
