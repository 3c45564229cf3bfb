"""Runs `exec` and `sync` in a fork of a helper process that has done the imports, which take most of their time.

The helper holds code and nothing else. It reads no spec, state or credential, and opens no connection.
"""
