"""report.html: its text is written here, and page.js adds the charts, so it reads without scripts too."""
