"""Camera model, masks, Bayer, solvers, scores and file formats. No processes or sockets."""
