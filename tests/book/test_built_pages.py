"""The book, built with warnings as errors and read in a browser from file://."""

import base64
import io
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import sync_playwright
from shipped import gain

from divlib.book.build import build, notebooks
from divlib.book.chapter import Chapter
from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.rows import Row

BROWSER = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)
EVERY_CUT_TABLE_SAYS_SO = """[...document.querySelectorAll("article :has(> table), article pre")]
    .filter(box => box.checkVisibility() && box.scrollWidth > box.clientWidth + 1)
    .map(box => [getComputedStyle(box, "::before").content, box.scrollHeight > box.clientHeight + 1])
    .every(([cue, tall]) => cue.includes("sideways") && cue.includes("more rows") == tall)"""


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    return build({"records": tmp_path_factory.mktemp("runs")}, tmp_path_factory.mktemp("book")).parent


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("neither Chromium nor Chrome is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-background-networking"])


def test_the_front_page_judges_every_claim(book):
    assert (book / "index.html").read_text(encoding="utf-8").count('<span class="verdict ') == len(CLAIMS)


def test_the_first_screen_has_the_idea_and_the_findings_and_table_1_is_a_click_away(book, browser):
    page = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
    page.goto((book / "index.html").as_uri())
    assert page.locator("article blockquote").first.evaluate("e => e.getBoundingClientRect().bottom") < 720
    page.get_by_role("link", name="Table 1, reproduced").first.click()
    page.wait_for_selector("#table-1-reproduced > h3 ~ div details[open] table")


def test_on_a_laptop_no_table_is_cut_and_no_notebooks_code_is(book, browser):
    page = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
    cut = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText.slice(0, 80))"
    for path in (book / f"{name}.html" for name in notebooks()):
        page.goto(path.as_uri())
        page.eval_on_selector_all("article details", "all => all.forEach(e => e.open = true)")
        assert page.eval_on_selector_all("article :has(> table), article .cell_input pre", cut) == [], path.name


def test_in_the_dark_no_figure_is_a_white_slab(book, browser):
    page = browser.new_page(color_scheme="dark", offline=True)
    page.goto((book / "chapters/shift.html").as_uri())
    figures = page.locator(".cell_output img").all()
    assert len(figures) > 5
    for figure in figures:
        assert np.median(Image.open(io.BytesIO(figure.screenshot())).convert("L")) < 110


def test_the_pages_prose_names_no_profile(book):
    for path in [book / "index.html", *book.glob("chapters/*.html")]:
        article = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser").article
        for code in article.select("pre, script, p > code:-soup-contains('divlib reproduce')"):
            code.decompose()
        assert not re.findall(r".{0,30}\b(?:cpu|overnight)\b", article.get_text()), path.name


def test_every_page_works_offline_on_a_dark_phone(book, browser):
    page, requested = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark", offline=True), set()
    page.on("request", lambda request: requested.add(urlsplit(request.url)))
    formulas = 0
    for path in [book / "index.html", *book.glob("chapters/*.html"), *book.glob("book/*.html")]:
        page.goto(path.as_uri())
        page.wait_for_function("[...document.querySelectorAll('.math')].every(e => e.querySelector('mjx-container'))")
        formulas += page.locator("mjx-container").count()
        faults = "mjx-merror, .output.stderr, img[alt^='../'], article img:not([alt]), .cell_output :not(a) > img"
        assert page.locator(faults).count() == 0, path.name
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name
        cut = "all => all.filter(e => e.offsetWidth > e.closest('div.math').clientWidth).length"
        assert page.locator("div.math mjx-math").evaluate_all(cut) == 0, path.name
        page.wait_for_function(EVERY_CUT_TABLE_SAYS_SO)
    assert formulas > 50
    assert {url.scheme for url in requested} - {"data", "about"} == {"file"}
    assert [url for url in requested if url.scheme == "file" and not Path(unquote(url.path)).is_file()] == []


def test_no_page_throws_and_different_downloads_have_different_names(book, browser):
    page, errors, files = browser.new_page(offline=True), [], {}
    page.on("pageerror", lambda error: errors.append(error.message))
    for path in [book / "index.html", *book.glob("chapters/*.html")]:
        page.goto(path.as_uri())
        for name, content in page.eval_on_selector_all("a[href^='data:']", "all => all.map(a => [a.download, a.href])"):
            assert files.setdefault(name, content) == content, name
    assert len(files) > 60 and errors == []


@pytest.mark.skipif(not (shutil.which("pdflatex") or os.environ.get("CI")), reason="pdflatex is not on the PATH")
def test_every_latex_table_has_a_caption_and_fits_an_article(book, tmp_path):
    text = "".join(path.read_text(encoding="utf-8") for path in [book / "index.html", *book.glob("chapters/*.html")])
    tables = [base64.b64decode(found).decode() for found in re.findall(r'\.tex" href="[^,]*,([^"]*)', text)]
    body = "\n\\clearpage\n".join(tables)
    source = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "all.tex").write_text(source, encoding="utf-8")
    result = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True)
    assert len(tables) > 30 and result.returncode == 0, result.stdout[-2000:]
    assert all(r"\caption{" in table for table in tables)
    assert not re.findall(rb"Float too large.*|Overfull .hbox .\d\d.*", result.stdout)


def test_a_claim_leads_to_its_figure_its_table_and_its_records(book, browser):
    page = browser.new_page(offline=True)
    page.goto((book / "index.html").as_uri())
    links = set(page.eval_on_selector_all(".divlib-forest a", "all => all.map(a => a.getAttribute('href'))"))
    for target, anchor in (link.split("#") for link in links):
        assert f'id="{anchor}"' in (book / target).read_text(encoding="utf-8"), anchor
    ids = set(" ".join(page.locator(".divlib-forest .ids").all_text_contents()).split())
    with ZipFile(book / "records.zip") as archive:
        assert len(links) > 20 and ids and ids <= {Path(name).stem for name in archive.namelist()}
    page.locator(".divlib-forest summary .claim").first.click()
    page.locator(".divlib-forest details[open] a", has_text="table").click()
    page.wait_for_selector("details.divlib-fold[open] tr.group:has-text('BatchEnsemble')")


def test_on_a_phone_a_cut_table_keeps_its_names_and_a_figure_opens(book, browser):
    page = browser.new_page(viewport={"width": 320, "height": 800}, offline=True)  # at 390, narrow fonts fit
    page.goto((book / "chapters/shift.html").as_uri())
    table = page.locator(".divlib-fold[open] .divlib-scroll.cut:has(.wide)").first
    name = table.locator("th[scope=row]", has_text="published").first
    before = name.bounding_box()["x"]
    assert table.evaluate("e => (e.scrollLeft = 999, e.scrollLeft)") > 0 and name.bounding_box()["x"] == before
    page.locator("a.divlib-figure").first.click()
    page.wait_for_url("**/*.png")


def test_on_a_phone_a_printed_table_keeps_its_lines_and_the_report_fits(book, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    page.goto((book / "book/howto.html").as_uri())
    printed = page.locator(".output.stream pre", has_text="balanced accuracy")
    lines = printed.evaluate("e => e.clientHeight / parseFloat(getComputedStyle(e).lineHeight)")
    assert lines == pytest.approx(printed.inner_text().count("\n"), abs=4)  # the padding and the cue
    summary = page.frame_locator("iframe").locator(".scroll").first
    assert summary.evaluate("e => e.scrollWidth - e.clientWidth") == 0


def test_the_explorer_shows_the_records_numbers_also_after_going_back(book, browser, tmp_path):
    def fog(method):
        runs = Chapter({"records": str(tmp_path)}).main.runs(Row(method))
        rows = {
            seed: run.table("corruptions").query("corruption == 'fog' and severity == 2") for seed, run in runs.items()
        }
        return pd.Series({seed: row.accuracy.item() for seed, row in rows.items()})

    def shown():
        texts = page.locator(".bars span").all_inner_texts()
        return pytest.approx(float(texts[texts.index("SD") + 1].replace("−", "-")), abs=6e-4)

    page = browser.new_page(offline=True)
    page.goto((book / "chapters/shift.html").as_uri())
    labels = page.locator(".bars span").all_inner_texts()
    assert labels[::2] == ["ADP", "SD", "noise only"] and gain("sd").mean == shown()
    page.select_option("[name=runs]", "ResNet-8, 4 epochs")
    page.select_option("[name=architecture]", "TreeNet")
    page.select_option("[name=corruption]", "fog")
    page.locator("[name=severity]").fill("2")
    assert (fog("sd") - fog("none")).mean() == shown() and "scored on 526 images" in page.inner_text(".count")
    page.select_option("[name=view]", "accuracy")
    page.goto((book / "index.html").as_uri())
    page.go_back()
    page.wait_for_function("document.querySelector('.divlib-explorer output').value == 2")
    assert fog("sd").mean() == shown()
    page.uncheck("[name=method][value=SD]")
    assert "SD" not in page.locator(".bars span").all_inner_texts()


def test_a_folder_of_other_files_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ValueError, match="holds other files"):
        build({}, tmp_path)


def test_in_a_notebook_the_tables_and_verdicts_have_the_books_look(browser, tmp_path):
    chapter = Chapter({"records": str(tmp_path)})
    page = browser.new_page(offline=True)
    page.set_content(chapter.table("table1", brief=True).content)
    method, runs = (page.locator(name).first.bounding_box() for name in (".method", ".runs"))
    assert runs["y"] >= method["y"] + method["height"]
    page.set_content(chapter.scoreboard("ood").content)
    claim, mean = (page.locator(name).first.bounding_box() for name in (".claim", ".plot b"))
    assert mean["width"] > 0 and mean["x"] > claim["x"] + claim["width"]
