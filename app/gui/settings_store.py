"""The settings file, in the platform's configuration directory."""

from typing import Any

from PyQt6.QtCore import QByteArray, QSettings

from sidelong.app.session.settings import Settings, parse_settings, serialize_settings


class SettingsStore(QSettings):
    """`window.ini`: the keys of `FILE_KEYS`, and the window's `geometry`."""

    def __init__(self) -> None:
        super().__init__(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "sidelong", "window")

    def load_settings(self) -> Settings:
        """Return the stored settings, with the default for each missing or invalid key."""
        return parse_settings({key: self.value(key) for key in self.childKeys()})

    def save_changes(self, changes: dict[str, Any]) -> None:
        """Store `changes`, keyed by field of `Settings`. Flags are not changes, so they apply to one run only."""
        for key, text in serialize_settings(changes).items():
            self.setValue(key, text)

    def load_geometry(self) -> QByteArray:
        """Return the argument for `QWidget.restoreGeometry`, which is empty if none is stored."""
        geometry = self.value("geometry")
        return geometry if isinstance(geometry, QByteArray) else QByteArray()

    def save_geometry(self, geometry: QByteArray) -> None:
        """Store `geometry`, from `QWidget.saveGeometry`, and write the file."""
        self.setValue("geometry", geometry)
        self.sync()
