"""Time `sidelong detect` on a large directory and on a long 1080p video, relative to the codecs alone.

    python benchmarks/batch.py IMAGES VIDEO [--count 5000] [--seconds 60] [--model MODEL]

The images are repeated up to --count. The video is scaled to 1080p and repeated up to --seconds.
The command's times include its start-up, which `startup.py` measures. Memory is measured on Linux.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
from timing import time_call

from sidelong import CPU_COUNT
from sidelong.app.concurrency import map_in_threads
from sidelong.app.sinks.video import ENCODER_OPTIONS, VideoEncoder
from sidelong.app.sources.frame import Image
from sidelong.app.sources.images import list_images, read_image
from sidelong.app.sources.video import VideoFile

FRAME_RATE = 30
FRAME_SIZE = (1920, 1080)


def copy_images(images: Path, count: int, directory: Path) -> list[Path]:
    directory.mkdir()
    originals = enumerate(islice(cycle(list_images(images)), count))
    return [Path(shutil.copyfile(path, directory / f"{number}{path.suffix}")) for number, path in originals]


def write_video(source: Path, frame_count: int, output_path: Path) -> None:
    def loop_images() -> Iterator[Image]:
        while True:
            with VideoFile(source) as video:
                yield from (cv2.resize(frame.image, FRAME_SIZE) for frame in video.read_frames())

    with av.open(output_path, "w") as container:
        encoder = VideoEncoder(container, FRAME_RATE, ENCODER_OPTIONS)
        for index, image in enumerate(islice(loop_images(), frame_count)):
            encoder.write_image(image, index / FRAME_RATE)
        encoder.flush()


def decode_video(source: Path) -> Iterator[av.VideoFrame]:
    with av.open(source) as container:
        container.streams.video[0].cctx.thread_type = "AUTO"
        yield from container.decode(video=0)


def transcode_video(source: Path, output_path: Path) -> None:
    """Pass decoded frame_count directly to the encoder, without color conversion."""
    with av.open(output_path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, ENCODER_OPTIONS, width=FRAME_SIZE[0], height=FRAME_SIZE[1])
        stream.cctx.thread_type = "AUTO"
        for frame in decode_video(source):
            frame.pict_type = av.video.frame.PictureType.NONE  # chosen by the encoder, as in an export
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def run_detect(*arguments: object) -> float:
    """Run the command, and return its peak_memory memory in MB."""
    command = [Path(sys.executable).with_name("sidelong"), "detect", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        peak_memory = 0.0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status")
            if match := re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else ""):
                peak_memory = int(match[1]) / 1024
            time.sleep(0.02)
        if process.returncode:
            sys.exit(process.communicate()[1])
    return peak_memory


def compare_runs(title: str, count: int, runs: dict[str, Callable[[], object]]) -> None:
    """The first of `runs` is the baseline."""
    print(f"{title:40}{'seconds':>8}{'a second':>10}{'× codec':>9}{'MB':>6}")
    times: list[float] = []
    for name, run in runs.items():
        peak_memory, seconds = time_call(run)
        times.append(seconds)
        memory = f"{peak_memory:6.0f}" if peak_memory else ""
        print(f"  {name:38}{seconds:8.2f}{count / seconds:10.1f}{seconds / times[0]:9.2f}{memory}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--model")
    args = parser.parse_args()
    model, frame_count = ["--model", args.model] if args.model else [], round(args.seconds * FRAME_RATE)
    with TemporaryDirectory() as temporary_directory:
        directory, video, output = (Path(temporary_directory, name) for name in ("images", "long.mp4", "output.mp4"))
        paths = copy_images(args.images, args.count, directory)
        write_video(args.video, frame_count, video)
        run_detect(paths[0], *model)  # compile first
        run_detect(video, "--track", *model)
        print(f"{CPU_COUNT} cores")
        image_runs = {
            "decoding alone": lambda: deque(map_in_threads(read_image, paths, CPU_COUNT, 8 * CPU_COUNT), 0),
            "detect": lambda: run_detect(directory, *model),
            "detect --threads 1": lambda: run_detect(directory, "--threads", 1, *model),
        }
        compare_runs(f"{args.count:,} images", args.count, image_runs)
        record_runs = {
            "decoding alone": lambda: deque(decode_video(video), 0),
            "detect": lambda: run_detect(video, *model),
            "detect --track": lambda: run_detect(video, "--track", *model),
        }
        compare_runs(f"{frame_count:,} frames of 1080p, to records", frame_count, record_runs)
        export_runs = {
            "decoding and encoding alone": lambda: transcode_video(video, output),
            "detect": lambda: run_detect(video, "-o", output, "--force", *model),
            "detect --track": lambda: run_detect(video, "--track", "-o", output, "--force", *model),
            "detect --blur": lambda: run_detect(video, "--blur", "-o", output, "--force", *model),
        }
        compare_runs(f"{frame_count:,} frames of 1080p, to H.264", frame_count, export_runs)


if __name__ == "__main__":
    main()
