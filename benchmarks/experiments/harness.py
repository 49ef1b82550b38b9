"""The experiments' shared data, loaded on first use, and their plots and tables."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sidelong.app.commands.train import load_example
from sidelong.app.datasets import read_labels
from sidelong.training.dataset import Dataset, build_dataset
from sidelong.training.recipe import LevelRecipe, Recipe

FACE = Recipe((LevelRecipe((8,)),), (20, 20), 17.0, validation_fraction=0.02, max_roll=0.0, merge_temperature=2.0)
PEDESTRIAN = replace(FACE, window=(20, 40), object_size=20.0)
_SUBSAMPLING = 3  # the stride at which sheets and scenes are read


class DataSplit(NamedTuple):
    """Two sets that share no photograph."""

    training: Dataset
    test: Dataset


@dataclass
class Harness:
    data: Path
    seeds: range
    output: Path

    @cached_property
    def faces(self) -> DataSplit:
        sheets, scenes = (read_labels(self.data / "train" / f"{name}.csv") for name in ("faces", "scenes"))
        # One person can be in many tiles, so the split is by source, among sources absent from the scenes.
        on_sheets, in_scenes = (np.concatenate([image.source for image in part]) for part in (sheets, scenes))
        test_sources = np.setdiff1d(on_sheets, in_scenes)[1::3]
        sheets = [(load_example(sheet), np.isin(sheet.source, test_sources)) for sheet in sheets[::_SUBSAMPLING]]

        training = [replace(sheet, ignore=test) for sheet, test in sheets]
        training += map(load_example, scenes[::_SUBSAMPLING])
        others = [replace(sheet, ignore=~test) for sheet, test in sheets]
        data = build_dataset([*others, *map(load_example, scenes[1 :: 4 * _SUBSAMPLING])], FACE)
        first = slice(sum(test.sum() for _, test in sheets))  # later rows come from the scenes
        positives = data.positives._replace(
            rows=data.positives.rows[first], valid_regions=data.positives.valid_regions[first]
        )
        return _print_split("Faces", DataSplit(build_dataset(training, FACE), data._replace(positives=positives)))

    @cached_property
    def pedestrians(self) -> DataSplit:
        examples = [load_example(image) for image in read_labels(self.data / "pedestrians" / "train")]
        return _print_split(
            "Pedestrians", DataSplit(*(build_dataset(examples[first::2], PEDESTRIAN) for first in (0, 1)))
        )

    @contextmanager
    def create_plots(self, name: str, count: int, **layout: Any) -> Iterator[Sequence[Axes]]:
        figure = Figure(**{"figsize": (4.8 * count, 3.6)} | layout, layout="constrained")
        yield figure.subplots(1, count, squeeze=False)[0]
        for axes in figure.axes:
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize="small")
        figure.savefig(self.output / f"{name}.png", dpi=90)


def _print_split(name: str, split: DataSplit) -> DataSplit:
    for part, data in split._asdict().items():
        print(f"{name}, {part}: {len(data.positives.rows):,} objects, {len(data.scenes.xyxy):,} scenes")
    return split


def measure_cpu_time[Result](call: Callable[..., Result], *args: Any) -> tuple[Result, float]:
    """Return the result of `call` and its CPU time in seconds, which excludes other processes."""
    start = time.process_time()
    return call(*args), time.process_time() - start


def plot_band(axes: Axes, label: str, x: ArrayLike, runs: ArrayLike) -> None:
    """Plot the mean over seeds, and shade their range."""
    (line,) = axes.plot(x, np.mean(runs, 0), label=label)
    axes.fill_between(x, np.min(runs, 0), np.max(runs, 0), color=line.get_color(), alpha=0.2, linewidth=0)
    axes.grid(True, alpha=0.3)


def print_table(title: str, columns: Sequence[object], rows: Mapping[str, ArrayLike], digits: int = 1) -> None:
    """Print Markdown. Each of `rows` has shape (seeds, columns), and shows the mean ± half the range."""

    def format_cell(values: np.ndarray) -> str:
        return f"{values.mean():.{digits}f}" + f" ± {np.ptp(values) / 2:.{digits}f}" * bool(np.ptp(values))

    lines = [[title, *map(str, columns)], ["---"] * (len(columns) + 1)]
    lines += [[name, *map(format_cell, np.transpose(runs))] for name, runs in rows.items()]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
