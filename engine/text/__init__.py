"""Reading files, and cutting their text into tokens."""
