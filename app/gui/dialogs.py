"""File and text dialogs."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QDialog, QFileDialog, QInputDialog, QWidget

from sidelong.app.session.controller import SessionController
from sidelong.app.sinks import VIDEO_FORMATS
from sidelong.app.sinks.images import IMAGE_OUTPUT_SUFFIXES
from sidelong.app.sources.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from sidelong.app.sources.names import is_url

MODEL_SUFFIXES = (".npz", ".xml")


class Dialogs:
    """Opens dialogs without blocking, so that playback continues, and passes their results to `session`."""

    def __init__(self, parent: QWidget, session: SessionController) -> None:
        self._parent, self._session = parent, session

    def choose_file(self) -> None:
        """Ask for a video or an image, and open it."""
        name_filter = _format_filter("Videos and images", VIDEO_SUFFIXES + IMAGE_SUFFIXES)
        self._choose_path("Open a video or an image", self._session.open_source, name_filter)

    def choose_directory(self) -> None:
        """Ask for a directory of images, and open it."""
        self._choose_path("Open a folder of images", self._session.open_source)

    def ask_stream_url(self, url: str = "") -> None:
        """Ask for a stream URL. `url` is the initial text, with its password redacted."""
        dialog = QInputDialog(self._parent)
        dialog.setWindowTitle("Open a stream")
        hint = "Type the password in place of ***." if url else "Such as rtsp://user:password@192.168.1.20/live"
        dialog.setLabelText(f"An RTSP or HTTP address. A password is never stored.\n{hint}")
        dialog.setTextValue(url)
        dialog.textValueSelected.connect(self._open_url)
        _open_dialog(dialog)

    def open_recent(self, entry: str) -> None:
        """Open an entry of the recent list, after asking for its password if it had one."""
        if is_url(entry) and "***" in entry:
            self.ask_stream_url(entry)
        else:
            self._session.open_source(entry)

    def choose_model(self) -> None:
        """Ask for a model file, and load it."""
        self._choose_path("Load a model", self._session.load_model, _format_filter("Models", MODEL_SUFFIXES))

    def choose_blur_image(self) -> None:
        """Ask for the image to draw over each mask."""
        title = "Cover faces with an image"
        self._choose_path(title, self._session.set_blur_image, _format_filter("Images", IMAGE_SUFFIXES))

    def choose_output_directory(self) -> None:
        """Ask for the directory of snapshots and recordings."""
        title = "Save snapshots and recordings in"
        self._choose_path(title, lambda path: self._session.update_settings(output_directory=path))

    def choose_export_path(self) -> None:
        """Ask for an output path that suits the open file or directory, and start the export."""
        source, blur = self._session.source, self._session.settings.blur
        assert isinstance(source, Path)
        if source.is_dir():
            suffixes = {"A new folder of images (*)": ""}
        elif self._session.image_paths:
            suffixes = {_format_filter("Image", IMAGE_OUTPUT_SUFFIXES): IMAGE_OUTPUT_SUFFIXES[0]}
        else:
            suffixes = {_format_filter("Video", VIDEO_FORMATS): ".mp4"}
        if not blur:
            suffixes |= {"JSON Lines (*.jsonl)": ".jsonl", "CSV (*.csv)": ".csv"}
        dialog = QFileDialog(self._parent, "Export with faces masked" if blur else "Export", str(source.parent))
        # A native dialog may confirm overwriting before Qt appends the default suffix.
        dialog.setOption(QFileDialog.Option.DontUseNativeDialog)
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setNameFilters(suffixes)
        dialog.setDefaultSuffix(default_suffix := next(iter(suffixes.values())))
        dialog.selectFile(f"{source.stem}-{'hidden' if blur else 'faces'}{default_suffix}")
        dialog.filterSelected.connect(lambda name_filter: dialog.setDefaultSuffix(suffixes.get(name_filter, "")))
        # The dialog confirms overwriting a file, but not the files in a directory.
        dialog.fileSelected.connect(lambda path: self._session.start_export(Path(path), force=Path(path).is_file()))
        _open_dialog(dialog)

    def _open_url(self, text: str) -> None:
        if url := text.strip():
            self._session.open_source(url if is_url(url) else f"rtsp://{url}")  # as a path, it would expose a password

    def _choose_path(self, title: str, on_selected: Callable[[str], None], name_filter: str | None = None) -> None:
        """Choose an existing file that matches `name_filter`, or a directory if it is None."""
        source = self._session.source
        dialog = QFileDialog(self._parent, title, str(source.parent) if isinstance(source, Path) else "")
        dialog.setFileMode(QFileDialog.FileMode.ExistingFile if name_filter else QFileDialog.FileMode.Directory)
        if name_filter:
            dialog.setNameFilters([name_filter, "All files (*)"])
            dialog.setOption(QFileDialog.Option.HideNameFilterDetails)
        dialog.fileSelected.connect(on_selected)
        _open_dialog(dialog)


def _format_filter(title: str, suffixes: Iterable[str]) -> str:
    return f"{title} ({' '.join(f'*{suffix}' for suffix in suffixes)})"


def _open_dialog(dialog: QDialog) -> None:
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()
