"""Revise materials: select items, compare versions, and build the experiment's lists."""
