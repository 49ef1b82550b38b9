"""Per-frame processing, the sink protocol, and the frame loops for live sources and for files."""
