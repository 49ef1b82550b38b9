"""Cascades on true integral images, as Viola and Jones made them and OpenCV 4 ran them."""
