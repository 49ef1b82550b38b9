"""Extract the examples from the documentation."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("[adm]*/*.md")])


def read_examples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))


def read_commands(page, language="sh"):
    """The arguments of each `sidelong` line."""
    lines = (shlex.split(line.removeprefix("$ "), comments=True) for line in read_examples(page, language).splitlines())
    return [args[1:] for args in lines if args[:1] == ["sidelong"]]
