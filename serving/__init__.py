"""The model server: several network protocols over the runtime. `server.py` starts it."""
