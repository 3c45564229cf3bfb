"""What skyplan says to GitHub and GitLab."""
