"""Messages between processes, their encoding, and sockets. Holds no model code."""
