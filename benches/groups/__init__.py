"""One module for each group of rows. A new module here is found and run."""
