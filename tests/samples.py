"""Generators of test images and videos."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image

from sidelong import assets

PORTRAIT = cv2.imread(str(Path(assets.__file__).with_name("astronaut.jpg")))[20:260, 110:350].copy()
FACE_BOX = np.array([68, 52, 160, 158])  # of PORTRAIT, from brow to chin
QUADRANTS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 220)]], np.uint8)
QUADRANTS = QUADRANTS.repeat(24, 0).repeat(32, 1)  # 64 × 48, distinct under every rotation and flip

# Maps an upright image to the stored one, for each EXIF orientation.
EXIF_TRANSFORMS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}
MILLISECOND = Fraction(1, 1000)


def write_photo(path, image=PORTRAIT, orientation=1, **options):
    exif = PIL.Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "a secret maker"
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(EXIF_TRANSFORMS[orientation](image)[..., ::-1]).save(path, exif=exif.tobytes(), **options)
    return path


def write_video(
    path,
    images,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    audio_codec=None,
    configure=None,
    sample_rate=48_000,
    **open_options,
):
    """`times` are in milliseconds. `configure` is called with the video stream before encoding."""
    times = range(0, 40 * len(images), 40) if times is None else times
    with path.open("wb") as file, av.open(file, "w", **open_options) as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream(codec, 25, width=width, height=height, pix_fmt=pixel_format)
        if codec == "libx264":
            stream.cctx.options, stream.time_base = {"preset": "veryfast", "g": "5", "crf": "14"}, MILLISECOND
            stream.cctx.time_base = MILLISECOND
        track = audio_codec and container.add_stream(audio_codec, sample_rate, layout="mono")
        if configure:
            configure(stream)
        for image, time in zip(images, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts, frame.time_base = time, MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if track:
            tone = (8000 * np.sin(np.arange(48 * (times[-1] + 40 - times[0])) / 10)).astype(np.int16)
            samples = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
            samples.sample_rate, samples.pts, samples.time_base = 48_000, 48 * times[0], Fraction(1, 48_000)
            container.mux([*track.encode(samples), *track.encode()])
    return path


def write_animation(path, durations=(40, 120, 500), **options):
    """Write QUADRANTS, shifted right by 8 pixels per frame. `durations` are in milliseconds."""
    images = (np.roll(QUADRANTS[..., ::-1], 8 * index, axis=1) for index in range(len(durations)))
    first, *rest = (PIL.Image.fromarray(image) for image in images)
    first.save(path, save_all=True, append_images=rest, duration=list(durations), **options)
    return path


def add_edit_list(path, *spans):
    """Give each track of an MP4 file an edit list that plays only `spans`, each a start and a length in seconds."""
    data = bytearray(path.read_bytes())
    timescale, offset = struct.unpack_from(">I", data, data.rindex(b"mvhd") + 16)[0], len(data)
    while (offset := data.rfind(b"elst", data.rindex(b"moov"), offset)) > 0:
        sample_rate, media_time = (
            struct.unpack_from(">I", data, tag + 16)[0] for tag in (data.index(b"mdhd", offset), offset)
        )
        entries = [
            struct.pack(">III", round(n * timescale), media_time + round(start * sample_rate), 1 << 16)
            for start, n in spans
        ]
        data[offset + 8 : offset + 24] = struct.pack(">I", len(spans)) + b"".join(entries)
        for box in (b"elst", b"edts", b"trak", b"moov"):
            size = data.rindex(box, 0, offset + 4) - 4
            struct.pack_into(">I", data, size, struct.unpack_from(">I", data, size)[0] + 12 * (len(spans) - 1))
    path.write_bytes(data)
    return path


def make_panning_frames(frame_count):
    return [np.roll(PORTRAIT, index, axis=1) for index in range(frame_count)]


def make_noise_frames(frame_count):
    return list(np.random.default_rng(0).integers(0, 256, (frame_count, 48, 64, 3), np.uint8))


def truncate_file(path, fraction):
    data = path.read_bytes()
    path.write_bytes(data[: int(fraction * len(data))])
    return path


def is_similar(image, expected, tolerance=6):
    return image.shape == expected.shape and np.abs(image.astype(int) - expected).mean() < tolerance


def matches_face_box(xyxy, face=FACE_BOX):
    """Whether `xyxy` overlaps `face`, with a tolerance for each model's box convention."""
    xyxy = np.asarray(xyxy)
    intersection = (np.minimum(xyxy[2:], face[2:]) - np.maximum(xyxy[:2], face[:2])).clip(0).prod()
    return intersection > 0.4 * max((xyxy[2:] - xyxy[:2]).prod(), (face[2:] - face[:2]).prod())


def make_numbered_image(number):
    return np.full((48, 64, 3), 20 + 10 * number, np.uint8)


def write_numbered_video(path, milliseconds):
    return write_video(path, [make_numbered_image(number) for number in range(len(milliseconds))], milliseconds)


def decode_frame_number(image):
    return round((image.mean() - 20) / 10)
