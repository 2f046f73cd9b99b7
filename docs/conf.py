"""Sphinx settings. Build the manual with ``sphinx-build -W docs build/manual``."""

import bayes_econ

project = "bayes_econ"
release = bayes_econ.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3

# A page for each name in an __all__ is written to generated/, from the templates.
templates_path = ["templates"]
exclude_patterns = ["templates"]
autosummary_ignore_module_all = False
autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
