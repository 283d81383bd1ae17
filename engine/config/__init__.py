"""Settings, presets and the memory budget."""
