"""Frame sources: cameras, streams, video files, images and the demo."""
