"""Frame sinks: records, images, video and audio."""

# FFmpeg's muxer for each suffix. It is defined here so that reading it does not import PyAV.
VIDEO_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
