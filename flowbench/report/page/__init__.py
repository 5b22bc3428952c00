"""One HTML file that holds a run, its pictures and the code that draws them."""

from flowbench.report.page.document import render_frame, render_page

__all__ = ["render_frame", "render_page"]
