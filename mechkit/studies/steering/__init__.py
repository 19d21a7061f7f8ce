"""The measurements of "Steerable but Not Decodable". Most add columns to the table `steering.cells`."""
