"""The decision for each request: which of a pool's connections may serve it?

HTTPAdapter.send gets a pool, calls `cert_verify(pool, url, verify, cert)`, and then calls
`pool.urlopen()`. It does not give `verify` and `cert` to `urlopen`. Stock's cert_verify passes them
on by writing them to the pool, where another thread's request can overwrite them, and where they
mean nothing to a connection that is already open.

Ours writes them elsewhere. verify.py turns them into a RequestTLS, and `add_pending` puts that in a
ContextVar, which belongs to this thread or greenlet alone. A moment later the same thread is in
`urlopen`, which asks the pool for a connection. Our subclass of the pool, in pool.py, finds the
RequestTLS again with `request_of`. It hands out an open connection only if that was made for the
same trust and identity, and gives any new connection the request's TLS arguments. When `urlopen`
returns, the entry is removed.

Some programs call cert_verify once and then use the pool by hand, perhaps from another thread. For
them the pool also remembers the last RequestTLS, as it would keep stock's attributes.
"""
