"""What surrounds a direct call: its checks, its mode, and shortcuts."""
