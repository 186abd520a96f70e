"""What all formats share: records, their fields, their index, and their labels."""
