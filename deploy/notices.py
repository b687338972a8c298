"""Prints the licences and credits of all that is built into the program."""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice|ofl\b")
# No part of these is compiled.
NOT_BUILT = {"doc", "docs", "examples", "test", "tests"}
APACHE = "The Apache License 2.0 is in /usr/share/common-licenses/Apache-2.0."
# What the crates jpeg-encoder and noto-sans-mono-bitmap pass on.
ACKNOWLEDGEMENTS = """This software is based in part on the work of the Independent JPEG Group.
The letters in its pictures were rendered from Noto Sans Mono, by the Noto Project Authors, which is
under the SIL Open Font License 1.1."""
APACHE_TERMS = re.compile(
    r"Apache License\s+Version 2\.0, January 2004.*?additional liability\."
    r"(\s+END OF TERMS AND CONDITIONS)?"
    r"(\s+APPENDIX: How to apply.*?third-party archives\.)?"
    r"(\s+Copyright [\[{]yyyy.*?limitations under the License\.)?",
    re.DOTALL,
)


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked", "--all-features"]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def crates() -> list[dict[str, Any]]:
    """Those of other authors that are linked on this machine."""
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    known = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))
    others = (it for it in known["packages"] if it["id"] not in known["workspace_members"])
    return [it for it in others if (it["name"], f"v{it['version']}") in linked]


def licence_texts(folder: Path) -> Iterator[str]:
    """Also those of the C libraries and fonts that a crate carries."""
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        is_licence = any(map(LICENCE_FILE.match, parts[-2:])) and path.suffix != ".rs"
        if is_licence and path.is_file() and not NOT_BUILT.intersection(parts):
            yield APACHE_TERMS.sub(APACHE, path.read_text(errors="replace")).strip()


def data_credit(card: Path) -> str:
    found = re.search(r"^## Data\b.*?\n(.*?)(?=^## |\Z)", card.read_text(), re.DOTALL | re.M)
    if not found:
        raise SystemExit(f"{card} has no section '## Data' with the credits")
    return found[1]


def section(title: str, text: str) -> None:
    print(f"{'=' * 79}\n{title}\n\n{text.strip()}\n")


def main() -> None:
    section("Fimbria", f"Copyright 2026 the Fimbria contributors. Licence: Apache-2.0.\n{APACHE}")
    for bundle in sorted({path.parent for path in ROOT.glob("models/*/*.onnx")}):
        section(f"The data of the built-in bundle {bundle.name}", data_credit(bundle / "README.md"))
    fixtures = (ROOT / "fixtures/README.md").read_text()
    section("The sample slide", next(it for it in fixtures.split("\n\n") if "CC0" in it))
    section("Acknowledgements", ACKNOWLEDGEMENTS)
    for path in sorted(ROOT.glob("src/console/static/vendor/*-licence.txt")):
        section(f"In the console: {path.name.removesuffix('-licence.txt')}", path.read_text())

    listing, users = [], defaultdict(set)
    for crate in crates():
        name = f"{crate['name']} {crate['version']}"
        authors = ", ".join(re.sub(r"\s*<.*", "", author) for author in crate["authors"])
        listing.append(f"{name}: {crate['license']}. {authors}".strip())
        for text in licence_texts(Path(crate["manifest_path"]).parent):
            users[text].add(crate["name"])
    section("Rust crates, whose sources are at https://crates.io", "\n".join(sorted(listing)))
    for text, names in users.items():
        section(", ".join(sorted(names)), text)


if __name__ == "__main__":
    main()
