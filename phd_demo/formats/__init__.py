"""Stored and text formats: recipes, case files, votes, batch records and CSV."""
