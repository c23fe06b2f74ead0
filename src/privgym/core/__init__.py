"""Errors, numbers, files, random streams, compiling and tables: nothing about privacy."""
