"""Tables of image names and labels, in the forms that people, spreadsheets and exporters save."""
