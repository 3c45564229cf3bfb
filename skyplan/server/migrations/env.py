"""Alembic runs this, with the connection that `Database.migrate` gives it."""

from alembic import context

from skyplan.server.tables import Base

context.configure(context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True)
context.run_migrations()
