"""For MkDocs: the site also has the README, as its home, and the files outside `docs` that pages link to."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = ["examples/*.py", "one_embedding/serving/onnx_export.md", "one_embedding/export/hash_index.py"]


def on_files(files, config):
    home = (ROOT / "README.md").read_text().replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=home))
    for path in (path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        files.append(File.generated(config, str(path.relative_to(ROOT)), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    """In the repository those files lie one folder further up."""
    return re.sub(r"\]\(\.\./((\.\./)?(examples|one_embedding)/)", r"](\1", markdown)
