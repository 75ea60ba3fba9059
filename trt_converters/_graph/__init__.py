"""What lowerings are written in: expressions that fold constants and emit the layers that are left."""
