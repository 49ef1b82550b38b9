import pytest
from PyQt6.QtCore import QSize
from PyQt6.QtWidgets import QWidget

from sidelong.app.gui.icons import create_icon
from sidelong.app.gui.theme import apply_theme


@pytest.mark.parametrize("pixel_ratio", [1.0, 1.5, 2.0])
def test_icon_reuses_its_pixmap_until_theme_changes(qtbot, pixel_ratio):
    """A label adds each distinct pixmap to Qt's cache."""
    qtbot.addWidget(widget := QWidget())
    cache_keys = []
    for theme in ("dark", "dark", "light"):
        apply_theme(widget, theme)
        pixmap = create_icon("info").pixmap(QSize(18, 18), pixel_ratio)
        assert pixmap.width() == 18 * pixel_ratio
        cache_keys.append(pixmap.cacheKey())
    assert cache_keys[0] == cache_keys[1] != cache_keys[2]
