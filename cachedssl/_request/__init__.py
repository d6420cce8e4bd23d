"""The decision for each request: which of a pool's connections may serve it?"""
