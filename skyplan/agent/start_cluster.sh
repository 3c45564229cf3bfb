#!/bin/sh
# Stands in for SkyPilot's script of this name. skyplan has started Ray on every node before any job begins.
echo "Ray is ready at $RAY_ADDRESS"
