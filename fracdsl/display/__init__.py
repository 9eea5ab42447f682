"""One kind of document, and its renderings for the terminal, HTML, LaTeX and Markdown."""
