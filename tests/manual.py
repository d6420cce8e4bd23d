"""Writes each Python example of the manual to a file, for the type checkers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def row(page, name):
    """The pieces of code in the table row that starts with `name`."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall("`(.*?)`", re.search(rf"(?m)^\| {name} \|(.*)", text)[1])


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for old in directory.glob("*.py"):
        old.unlink()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for number, source in enumerate(examples(page), 1):
            name = f"{page.stem.replace('-', '_')}_{number}.py"
            (directory / name).write_text(source, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
