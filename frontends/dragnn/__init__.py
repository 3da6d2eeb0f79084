"""The front end for DRAGNN models: a MasterSpec, its checkpoint and its lexicons."""
