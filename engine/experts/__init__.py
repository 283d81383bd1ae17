"""The count-based experts, which run in the coordinator."""
