"""MkDocs hooks that bring the README, the examples and the other files above docs/ into the site.

Also an extension of Griffe, which reads the source for the API's page.
"""

import inspect
from pathlib import Path

import griffe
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


class SharedArguments(griffe.Extension):
    """Shows an environment's arguments as its users give them, which the source leaves to `takes`."""

    def on_function_instance(self, func, **_):
        if any(each.callable_path.endswith(".takes") for each in func.decorators):
            arguments = inspect.signature(griffe.dynamic_import(func.path)).parameters.values()
            func.parameters = griffe.Parameters(
                *(
                    griffe.Parameter(
                        each.name,
                        annotation=inspect.formatannotation(each.annotation),
                        default=repr(each.default),
                    )
                    for each in list(arguments)[1:]
                )
            )
