"""Masks as data: `build_mask_track` searches a file, edits transform the `MaskTrack`, and `render_masks` applies it."""
