"""The light and dark themes."""

from typing import NamedTuple

from PyQt6.QtCore import Qt
from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QApplication, QWidget

RECORDING_COLOR = "#d92d20"


class ThemeColors(NamedTuple):
    """The colors of a theme, as #rrggbb."""

    panel: str
    viewport: str
    field: str
    border: str
    text: str
    muted: str
    accent: str


_THEME_COLORS = {
    "dark": ThemeColors("#20252c", "#14171c", "#2c333c", "#3c4550", "#e8ebef", "#9aa4b1", "#2f7ed8"),
    "light": ThemeColors("#f5f6f8", "#e2e5ea", "#ffffff", "#c9ced6", "#1b2028", "#5d6775", "#1c68c4"),
}

_STYLE_SHEET = """
QMenuBar, QToolBar, QStatusBar {{ background: {panel}; border: none; }}
QToolBar {{ padding: 4px 6px; spacing: 2px; border-bottom: 1px solid {border}; }}
QToolBar::separator {{ background: {border}; width: 1px; margin: 6px; }}
QStatusBar {{ border-top: 1px solid {border}; }}
QStatusBar::item {{ border: none; }}
QStatusBar QLabel {{ padding: 2px 8px; }}
QMenuBar::item {{ background: none; padding: 4px 9px; border-radius: 4px; }}
QMenuBar::item:selected {{ background: {border}; }}
QMenu {{ background: {panel}; border: 1px solid {border}; padding: 4px; }}
QMenu::item {{ padding: 5px 20px 5px 10px; border-radius: 4px; }}
QMenu::item:selected {{ background: {accent}; color: white; }}
QMenu::item:disabled {{ color: {muted}; }}
QMenu::separator {{ background: {border}; height: 1px; margin: 4px; }}
QToolButton {{ border: 1px solid transparent; border-radius: 6px; padding: 5px 7px; }}
QToolButton:hover, QToolButton:focus {{ border-color: {border}; }}
QToolButton:checked, QToolButton:pressed {{ background: {field}; border-color: {accent}; }}
QToolButton::menu-indicator {{ image: none; }}
QFileDialog QToolButton, QToolBarExtension {{ background: #c9ced6; padding: 1px; }} /* Qt's built-in icons are black */
QPushButton {{ background: {field}; border: 1px solid {border}; border-radius: 6px; padding: 6px 14px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {accent}; }}
QCheckBox::indicator:unchecked {{ background: {field}; border: 1px solid {muted}; border-radius: 2px; }}
QSlider::groove:horizontal {{ background: {border}; height: 4px; border-radius: 2px; }}
QSlider::sub-page:horizontal:enabled {{ background: {accent}; border-radius: 2px; }}
QSlider::handle:horizontal {{ background: {text}; width: 14px; margin: -5px 0; border-radius: 7px; }}
QSlider::handle:horizontal:focus {{ background: {accent}; }}
QSlider::handle:horizontal:disabled {{ background: {border}; }}
QProgressBar {{ background: {border}; border: none; border-radius: 3px; max-height: 6px; }}
QProgressBar::chunk {{ background: {accent}; border-radius: 3px; }}
QScrollBar:vertical {{ background: {panel}; width: 10px; }}
QScrollBar::handle:vertical {{ background: {border}; margin: 2px; border-radius: 3px; min-height: 30px; }}
QScrollBar::add-line:vertical, QScrollBar::sub-line:vertical {{ height: 0; }}
QScrollBar::add-page:vertical, QScrollBar::sub-page:vertical {{ background: none; }}
QDialogButtonBox {{ dialogbuttonbox-buttons-have-icons: 0; }}
#muted {{ color: {muted}; }}
#heading {{ color: {muted}; font-weight: bold; padding-top: 10px; }}
#title {{ font-size: 20pt; }}
#banner {{ background: {panel}; border: 1px solid {border}; border-radius: 8px; }}
#recording {{ background: {recording}; color: white; font-weight: bold; border-radius: 6px; padding: 5px 10px; }}
"""


def resolve_theme(name: str) -> str:
    """Return "light" or "dark": `name` itself, or the desktop's current color scheme if `name` is "system"."""
    if name in _THEME_COLORS:
        return name
    hints = QApplication.styleHints()
    return "light" if hints and hints.colorScheme() == Qt.ColorScheme.Light else "dark"


def apply_theme(window: QWidget, name: str) -> None:
    """Apply the theme `name`, "light" or "dark", to `window` and its dialogs."""
    colors = _THEME_COLORS[name]
    QApplication.setPalette(_build_palette(colors))
    window.setStyleSheet(_STYLE_SHEET.format(**colors._asdict(), recording=RECORDING_COLOR))


def _build_palette(colors: ThemeColors) -> QPalette:
    Role = QPalette.ColorRole
    text_roles = (Role.WindowText, Role.Text, Role.ButtonText, Role.ToolTipText)
    palette = QPalette(QColor(colors.field), QColor(colors.panel))
    for color, roles in [
        (colors.text, text_roles),
        (colors.field, (Role.Base, Role.ToolTipBase)),
        (colors.viewport, (Role.AlternateBase,)),
        (colors.border, (Role.Mid,)),
        (colors.muted, (Role.PlaceholderText,)),
        (colors.accent, (Role.Highlight, Role.Accent, Role.Link)),
        ("white", (Role.HighlightedText,)),
    ]:
        for role in roles:
            palette.setColor(role, QColor(color))
    disabled_color = QColor(colors.muted)
    disabled_color.setAlpha(150)
    for role in text_roles:
        palette.setColor(QPalette.ColorGroup.Disabled, role, disabled_color)
    return palette
