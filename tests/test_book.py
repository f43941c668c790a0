"""The book, built with warnings as errors and read in a browser from file://."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import sync_playwright

from divlib.book.build import build
from divlib.book.chapter import Chapter
from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.rows import Row

BROWSER = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("book")
    return build({"records": folder / "runs"}, folder / "html").parent


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("neither Chromium nor Chrome is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-background-networking"])


def test_the_front_page_judges_every_claim(book):
    assert (book / "index.html").read_text(encoding="utf-8").count('<span class="verdict ') == len(CLAIMS)


def test_every_page_works_offline_on_a_dark_phone(book, browser):
    page, requested = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark", offline=True), set()
    page.on("request", lambda request: requested.add(urlsplit(request.url)))
    formulas = 0
    for path in [book / "index.html", *book.glob("chapters/*.html"), *book.glob("book/*.html")]:
        page.goto(path.as_uri())
        page.wait_for_function("[...document.querySelectorAll('.math')].every(e => e.querySelector('mjx-container'))")
        formulas += page.locator("mjx-container").count()
        assert page.locator("mjx-merror, .output.stderr, img[alt^='../'], article img:not([alt])").count() == 0, (
            path.name
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name
    assert formulas > 50
    assert {url.scheme for url in requested} - {"data", "about"} == {"file"}
    assert [url for url in requested if url.scheme == "file" and not Path(unquote(url.path)).is_file()] == []


def test_the_explorer_responds_with_the_records_numbers(book, browser, tmp_path):
    runs = Chapter({"records": str(tmp_path)}).main.runs(Row("sd")).values()
    fog = [run.table("corruptions").query("corruption == 'fog' and severity == 2").accuracy.item() for run in runs]
    page = browser.new_page(offline=True)
    page.goto((book / "chapters/shift.html").as_uri())
    page.select_option("[name=architecture]", "TreeNet")
    page.select_option("[name=corruption]", "fog")
    page.locator("[name=severity]").fill("2")
    shown = page.locator(".bars span").all_inner_texts()
    assert float(shown[shown.index("SD") + 1]) == pytest.approx(sum(fog) / len(fog), abs=6e-4)
    page.uncheck("[name=method][value=SD]")
    assert "SD" not in page.locator(".bars span").all_inner_texts()


def test_a_folder_of_other_files_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ValueError, match="holds other files"):
        build({}, tmp_path)
