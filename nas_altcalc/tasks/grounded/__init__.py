"""The grounded head of Neural Baby Talk, with all that it needs: boxes, classes, held-out splits and scores."""
