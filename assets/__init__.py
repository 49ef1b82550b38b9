"""The images that the demo is made from."""
