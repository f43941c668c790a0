"""The released name of `divlib.book`, which notebooks that people have copied still import."""

import sys

from divlib.book import chapter, drawings, figures, output, tables

for _module in (chapter, drawings, figures, output, tables):
    sys.modules[_module.__name__.replace("divlib.book", __name__)] = _module
