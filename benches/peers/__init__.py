"""The programs that moorage is measured against, and a real API server for them to run on."""
