"""The HTTP API and the live page.

A request passes guard.py, and routes.py names the handler that answers it. What handlers share is
in backend.py. Lists of entities come from index.py.
"""
