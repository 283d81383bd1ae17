"""Text to ids, the count-based experts, the mixer, the coordinator and the command line."""
