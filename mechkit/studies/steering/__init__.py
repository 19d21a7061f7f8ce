"""The measurements of "Steerable but Not Decodable". Most add columns to `steering.cells`, one row per task."""
