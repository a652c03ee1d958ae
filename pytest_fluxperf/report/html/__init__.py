"""report.html. The templates hold its layout, and page.js adds the charts, so it can be read without scripts too."""
