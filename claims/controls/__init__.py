"""What a reviewer would ask, and neither paper reports."""
