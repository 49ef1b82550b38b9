"""The state and the operations of the window, without Qt."""
