"""The README and the manual, by name."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PATHS = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
PAGES = {name: path.read_text("utf-8") for name, path in PATHS.items()}
