"""One file for each section of a report. `report/section.py` says what a section is, and `report.py` lists them."""
