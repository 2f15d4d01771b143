"""The HTTP service: routes, accounts, store and worker."""
