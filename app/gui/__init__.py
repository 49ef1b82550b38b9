"""The PyQt6 widgets. They display the state of a `SessionController`, and hold no logic."""
