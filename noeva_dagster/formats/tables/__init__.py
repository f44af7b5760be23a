"""What all tables with a header share, whether they are CSV, a workbook or a web page."""
