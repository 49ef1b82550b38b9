"""The settings panel."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QCheckBox, QComboBox, QGridLayout, QSlider, QWidget

from sidelong import BLUR_SHAPES, BLUR_STYLES, VIEW_COLORS
from sidelong.app.errors import format_path
from sidelong.app.gui.actions import Actions
from sidelong.app.gui.widgets import SidePanel, create_label, create_push_button
from sidelong.app.masks.search import DETECTOR_LIMITS
from sidelong.app.session.controller import SessionController
lazy from sidelong import list_bundled_models

_FACE_SIZES = [12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024]
# Field of `Settings`: (title, values in ascending order with None for no limit, formatter).
_SLIDERS: dict[str, tuple[str, Sequence[float | None], Callable[..., str]]] = {
    "threshold": ("Threshold", [step / 100 for step in range(101)], "{:.2f}".format),
    "min_size": ("Smallest face", _FACE_SIZES[:-5], "{:g} px".format),
    "max_size": ("Largest face", [*_FACE_SIZES[4:], None], lambda size: f"{size:g} px" if size else "any"),
    "max_roll": ("Roll", range(0, 181, 15), "±{:g}°".format),
    "blur_margin": ("Margin", [step / 20 for step in range(21)], "{:.0%}".format),
}


class SettingSlider(QWidget):
    """A slider with a title and a value label, for the setting `field_name`."""

    def __init__(self, session: SessionController, field_name: str) -> None:
        super().__init__()
        title, self._values, self._format_value = _SLIDERS[field_name]
        self.value_label = create_label(style="muted")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setAccessibleName(title)
        self.slider.setRange(0, len(self._values) - 1)
        self.slider.setPageStep(max(1, len(self._values) // 10))
        self.slider.valueChanged.connect(lambda index: session.update_settings(**{field_name: self._values[index]}))
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 2, 0, 2)
        grid.setVerticalSpacing(3)
        grid.addWidget(create_label(title), 0, 0)
        grid.addWidget(self.value_label, 0, 1, Qt.AlignmentFlag.AlignRight)
        grid.addWidget(self.slider, 1, 0, 1, 2)

    def set_value(self, value: float | None) -> None:
        """Display `value` without changing the setting."""
        self.value_label.setText(self._format_value(value))
        index = sum(step is not None and (value is None or step < value - 1e-6) for step in self._values)
        if not self.slider.isSliderDown():
            with QSignalBlocker(self.slider):
                self.slider.setValue(index)


class ControlPanel(SidePanel):
    """The model, the detector limits, the overlay and the mask settings."""

    def __init__(self, session: SessionController, actions: Actions) -> None:
        super().__init__(width_in_characters=33)
        self._session, self._load_action = session, actions.load_model
        self._model_names: list[str] = []
        self._choose_image_action = actions.choose_blur_image
        self.model_box = _create_combo_box("Model")
        self.model_box.activated.connect(self._select_model)
        self.style_box = _create_combo_box("Blur style", BLUR_STYLES)
        self.style_box.activated.connect(lambda index: session.update_settings(blur_style=BLUR_STYLES[index]))
        self.shape_box = _create_combo_box("Blur shape", BLUR_SHAPES)
        self.shape_box.activated.connect(lambda index: session.update_settings(blur_shape=BLUR_SHAPES[index]))
        self.image_box = _create_combo_box("Blur image")
        self.image_box.activated.connect(self._select_image)
        self.sliders = {name: SettingSlider(session, name) for name in _SLIDERS}
        self._blur_note = create_label("Blurring sets these itself, to miss as few faces as it can.", "muted", True)

        overlay_grid = QGridLayout()
        for index, action in enumerate(actions.overlay_toggles):
            overlay_grid.addWidget(_create_check_box(action), index % 3, index // 3)
        limit_sliders = (self.sliders[name] for name in DETECTOR_LIMITS)
        self.add_section("Model", self.model_box)
        self.add_section("Search", self._blur_note, *limit_sliders, create_push_button(actions.reset_limits))
        self.add_section("Draw", overlay_grid, _create_legend())
        self.add_section("Blur", self.style_box, self.shape_box, self.image_box, self.sliders["blur_margin"])

    def refresh_state(self) -> None:
        """Update the widgets from the session's settings and detector."""
        processor, settings = self._session.processor, self._session.settings
        for name in DETECTOR_LIMITS:
            self.sliders[name].setEnabled(processor is not None and not settings.blur)
            if processor:
                self.sliders[name].set_value(getattr(processor.detector, name))
        self.sliders["blur_margin"].set_value(settings.blur_margin)
        self.style_box.setCurrentIndex(BLUR_STYLES.index(settings.blur_style))
        self.shape_box.setCurrentIndex(BLUR_SHAPES.index(settings.blur_shape))
        self._populate_images()
        self._blur_note.setVisible(settings.blur)
        self._populate_models()

    def _populate_images(self) -> None:
        path = self._session.settings.blur_image
        names = [format_path(Path(path).name)] if path else []
        self.image_box.clear()
        self.image_box.addItems(["No image", *names, "Image from a file…"])
        self.image_box.setCurrentIndex(len(names))

    def _select_image(self, index: int) -> None:
        if index == 0:
            self._session.set_blur_image(None)
        elif index == self.image_box.count() - 1:
            self._populate_images()
            self._choose_image_action.trigger()

    def _populate_models(self) -> None:
        session, current_name = self._session, self._session.settings.model
        self.model_box.clear()
        self.model_box.setEnabled(not session.is_loading_model)
        if session.is_loading_model:
            self.model_box.addItem("Loading…")
            return
        bundled_names = list_bundled_models() if session.model else []  # an earlier call would block on importing Numba
        self._model_names = list(dict.fromkeys(filter(None, [*bundled_names, current_name])))
        self.model_box.addItems([*(format_path(Path(name).name) for name in self._model_names), "From a file…"])
        self.model_box.setCurrentIndex(self._model_names.index(current_name) if current_name else 0)

    def _select_model(self, index: int) -> None:
        if index < len(self._model_names):
            self._session.load_model(self._model_names[index])
        else:
            self._populate_models()
            self._load_action.trigger()


def _create_combo_box(accessible_name: str, values: Sequence[str] = ()) -> QComboBox:
    box = QComboBox()
    box.setAccessibleName(accessible_name)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.addItems(value.title() for value in values)
    return box


def _create_check_box(action: QAction) -> QCheckBox:
    box = QCheckBox(action.text())
    box.clicked.connect(action.trigger)
    action.toggled.connect(box.setChecked)
    action.enabledChanged.connect(box.setEnabled)
    return box


def _create_legend() -> QWidget:
    legend = create_label(style="muted")
    legend.setTextFormat(Qt.TextFormat.RichText)
    entries = (f'<span style="color: rgb{color}">■</span> {view}' for view, color in VIEW_COLORS.items() if view)
    legend.setText(" &nbsp; ".join(entries))
    return legend
