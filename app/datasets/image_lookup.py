"""Find the image that a label names. Labelling tools write paths relative to another directory or machine."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from sidelong.app.datasets.text import check_encoding, normalize_name
from sidelong.app.errors import MediaError, format_path
from sidelong.app.files import walk_directory
from sidelong.app.sources.images import IMAGE_SUFFIXES

_LABEL_DIRECTORY = re.compile(r"annotations?|annots?|labels?|xmls?", re.IGNORECASE)


class ImageFinder:
    """Resolves a name against `directory`, and failing that, searches under it.

    Args:
        directory: The label file's directory. If it has a name such as `annotations`, its siblings are searched too.
        hint: Breaks ties in favor of an image whose directory name occurs in it, such as "instances_val2017".
    """

    def __init__(self, directory: Path, hint: str = "") -> None:
        self._directory, self._hint = directory, hint.casefold()

    def require_image(self, name: str) -> Path:
        """Return `find_image(name)`, or raise `MediaError`; or `ValueError`, if `name` is not valid UTF-8."""
        if not (path := self.find_image(name)):
            check_encoding(name)
            raise MediaError(f"there is no file {name[:200]!r}")
        return path

    def find_image(self, name: str, any_suffix: bool = False) -> Path | None:
        """Return the best match for `name`, or `None`. Raises `MediaError` if two images match equally well."""
        query = Path(name.strip().replace("\\", "/"))
        if not any_suffix and (self._directory / query).is_file():
            return self._directory / query
        matches = self._paths_by_stem.get(normalize_name(query.stem), [])
        matches = [path for path in matches if any_suffix or path.suffix.lower() == query.suffix.lower()]
        matches.sort(key=lambda path: self._rank_match(path, query), reverse=True)
        if len(matches) > 1 and self._rank_match(matches[0], query) == self._rank_match(matches[1], query):
            raise MediaError(f"{name!r} could be {format_path(matches[0])} or {format_path(matches[1])}")
        # If the directory a exists, b/1.jpg is no substitute for a missing a/1.jpg.
        parent_exists = len(query.parts) > 1 and not any_suffix and (self._directory / query.parent).is_dir()
        return matches[0] if matches and (not parent_exists or self._rank_match(matches[0], query)[0]) else None

    def _rank_match(self, path: Path, query: Path) -> tuple[int, bool]:
        """Return the count of trailing directories in common, and whether the hint names the parent of `path`."""
        pairs = zip(path.parent.parts[::-1], query.parent.parts[::-1], strict=False)
        is_equal = [normalize_name(actual) == normalize_name(expected) for actual, expected in pairs]
        return [*is_equal, False].index(False), path.absolute().parent.name.casefold() in self._hint

    @cached_property
    def _paths_by_stem(self) -> dict[str, list[Path]]:
        root = self._directory
        for directory in (root.absolute(), root.absolute().parent):
            if _LABEL_DIRECTORY.fullmatch(directory.name):
                root = directory.parent
        index = defaultdict(list)
        for name in walk_directory(root, IMAGE_SUFFIXES, on_error=lambda _: None):
            index[normalize_name(Path(name).stem)].append(root / name)
        return index
