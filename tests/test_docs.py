"""The manual's examples run, its links lead somewhere, and it names every output and option."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rscript import run_r

import daskdeconv
from daskdeconv import demo
from daskdeconv.spots.calibration import model
from daskdeconv.spots.reference import signature
from daskdeconv.spots.settings import SpotSettings
from daskdeconv.spots.variables import CALLS, STATUSES, VARIABLES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(bash|python|r)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(*names):
    return "\n".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in names)


def examples(page, language):
    return "".join(code for kind, code in EXAMPLE.findall(text_of(page)) if kind == language)


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "daskdeconv-demo"
    demo.run(folder)
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p, "bash") + examples(p, "python")], ids=lambda page: page.name
)
def test_examples_run(page, demo_folder, tmp_path, request):
    """A page's shell blocks run in order, and then its Python blocks, in the folder where the shell ended."""
    if "DASKDECONV_DATA" in examples(page, "bash") + examples(page, "python"):
        request.getfixturevalue("data_dir")
    shutil.copytree(demo_folder, tmp_path / demo_folder.name)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    script = examples(page, "bash") + shlex.join([sys.executable, "-Werror", "-c", examples(page, "python")])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], **options)
    assert done.returncode == 0, done.stderr
    if "SeuratObject" in examples(page, "r") and page.name.startswith("example-"):
        run_r(tmp_path, examples(page, "r"), "SeuratObject")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", words).replace(" ", "-") for words in headings]


def test_the_start_page_lists_every_page_and_public_name():
    start = text_of("index.md")
    assert [page.name for page in PAGES[2:] if f"({page.name})" not in start] == ["index.md"]
    assert not [name for name in daskdeconv.__all__ if f"`{name}" not in start]


def test_every_spot_output_is_explained():
    page = text_of("spot-outputs.md")
    assert not [name for name in (*VARIABLES, *STATUSES, *CALLS) if f"`{name}`" not in page]


def test_every_signature_and_calibration_variable_is_explained():
    section = text_of("result-format.md").partition("## Signatures")[2]
    assert not [name for name in (*signature.VARIABLES, *model.VARIABLES) if f"`{name}`" not in section]


def test_every_spots_option_is_explained():
    pages = text_of("spots.md", "spot-choices.md", "spot-models.md", "inputs.md", "clusters.md", "batches.md")
    assert not [name for name in SpotSettings.model_fields if f"--{name.replace('_', '-')}" not in pages]
