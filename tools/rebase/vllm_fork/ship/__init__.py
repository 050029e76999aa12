"""Shipping the fork: wheels, a server, images, pull requests and the standalone fork."""
