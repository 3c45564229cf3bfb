"""Runs on nodes: the standard library alone, Python 3.8 or later, and nothing from outside this folder."""

# Raised only when an older peer would misread a message. New verbs and new optional fields do not raise it.
PROTOCOL = 1
# With an address, the way to a worker by the key that the nodes of a cluster have for each other.
OVER_PEER_SSH = "skyplan-peer"
# Begins the line on standard error that adds to a reply once its stream has ended.
AFTER_STREAM = "skyplan-reply: "
# The reason of a queued job that the controller took back before it started.
RECALLED = "the controller took it back"
# Under a node's home, where the jobs that have a working folder of their own get it.
JOB_FOLDERS = "sky_jobs"
