"""The program round the engine: commands, media and the window."""
