"""A MkDocs hook that gives a page to each file outside docs/ that the manual links to.

So one relative link, such as `../examples/demo.py`, works in a checkout and in the built site.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

LINK = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    root = Path(config.config_file_path).parent
    pages = files.documentation_pages()
    for name in {name for page in pages for name in LINK.findall(page.content_string)}:
        source = root / name
        if source.is_file():  # Otherwise MkDocs reports the broken link.
            text = f"# {name}\n\n````{source.suffix[1:]}\n{source.read_text('utf-8')}````\n"
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, f"{name}.md", content=text, inclusion=hidden))


def on_page_markdown(markdown, page, **_):
    return markdown if page.file.generated_by else LINK.sub(r"](\1.md)", markdown)
