"""Reads tables of image names and labels, as people, spreadsheets and exporters save them."""
