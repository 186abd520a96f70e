"""What all formats share: records, their fields and their index, and ways to go through them."""
