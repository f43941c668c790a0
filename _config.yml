# `divlib book` executes the notebooks into a scratch folder, as index and chapters/NAME, and builds that folder.
title: Does ensemble diversity help?
author: the divlib developers
copyright: "2026"
only_build_toc_files: true

execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

launch_buttons:
  binderhub_url: ""

sphinx:
  config:
    # Jupyter Book's own list also has sphinx_thebe, which declares its script twice on every page.
    extensions: [jupyter_book, myst_nb, sphinx_book_theme, sphinx_comments, sphinx_copybutton, sphinx_design,
                 sphinx_external_toc, sphinx_togglebutton, sphinxcontrib.bibtex, sphinx.ext.autodoc,
                 sphinx.ext.napoleon, sphinx-mathjax-offline]
    html_static_path: [book/_static]
    html_css_files: [divlib.css, outputs.css]
    html_js_files: [divlib.js]
    nb_render_markdown_format: myst
    myst_heading_anchors: 3
    bibtex_reference_style: author_year
    default_role: literal
    autodoc_typehints: none
    napoleon_use_ivar: true
