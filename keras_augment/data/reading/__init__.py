"""Goes through a source's records with the codecs, and chooses among them."""
