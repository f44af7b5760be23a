"""Workbooks, and the tables of web pages."""
