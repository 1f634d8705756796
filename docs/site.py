"""MkDocs hooks. They add the README and the tutorials, which live outside `docs/`, as pages."""

import re
from pathlib import Path

from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[1]
NOTEBOOK_LINK = re.compile(r"\]\((?:\.\./)?((?:\.\./)*)notebooks/([\w-]+)\.ipynb\)")


class Examples(Extension, Preprocessor):
    """Shows the `>>>` lines of a docstring as code, where Markdown would see a quotation."""

    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(self, "examples", 0)

    def run(self, lines: list[str]) -> list[str]:
        return [re.sub(r"^(>>>|\.\.\.) ", r"    \g<0>", line) for line in lines]


def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append(Examples())


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add(path: str, content: str | bytes) -> None:
        files.append(File.generated(config, path, content=content))

    add("index.md", (ROOT / "README.md").read_text("utf-8").replace("](docs/", "]("))
    add("LICENSE", (ROOT / "LICENSE").read_bytes())
    for path in ROOT.glob("notebooks/*.ipynb"):
        text, resources = MarkdownExporter().from_filename(path, {"unique_key": path.stem})
        add(f"tutorials/{path.stem}.md", text.replace("](../docs/", "](../"))
        for name, picture in resources["outputs"].items():
            add(f"tutorials/{name}", picture)
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Points links to a notebook at its page."""
    return NOTEBOOK_LINK.sub(r"](\1tutorials/\2.md)", markdown)
