"""The decision for each connection: a cached context, its owner's, or stock."""
