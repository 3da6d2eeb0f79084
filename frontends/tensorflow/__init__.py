"""The front end for TensorFlow graphs: turns them into cells, without TensorFlow."""
