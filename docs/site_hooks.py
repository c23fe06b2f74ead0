"""MkDocs hooks that bring the README, the examples and the other files above docs/ into the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
ABOVE = [*ROOT.glob("*.md"), *ROOT.glob("examples/*.py"), ROOT / "CITATION.cff"]


def on_files(files, config):
    for path in ABOVE:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    """In the site they are beside the manual's pages, so links between the two lose their folder."""
    return markdown.replace("](../", "](").replace("](docs/", "](")
