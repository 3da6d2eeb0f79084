"""The servers to compare with: `peers.py empty PORT`, and `peers.py tensorflow MODEL PORT`.

`peers.py ungathered serve ...` is cellmill with each request's JSON read and written by itself.
"""

import sys
from typing import Any

import uvicorn


async def empty(_scope: Any, receive: Any, send: Any) -> None:
    await receive()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


def behind_fastapi(model: str) -> Any:
    """The quicker of the usual ways: no thread for each request, and no pydantic model."""
    import tensorflow as tf
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse

    app = FastAPI()
    app.state.model = tf.saved_model.load(model)
    signature = app.state.model.signatures["serving_default"]
    (name,) = signature.structured_input_signature[1]

    @app.post("/v1/models/m:predict")
    async def predict(request: Request) -> JSONResponse:
        rows = tf.constant((await request.json())["instances"], tf.float32)
        (output,) = signature(**{name: rows}).values()
        return JSONResponse({"predictions": output.numpy().tolist()})

    return app


def ungathered() -> None:
    from cellmill.cli.main import main
    from cellmill.serving.protocols.tf_serving import rest

    rest.MAX_BODY_BYTES = -1
    main(sys.argv[2:])


if __name__ == "__main__" and sys.argv[1] == "ungathered":
    ungathered()
elif __name__ == "__main__":
    uvicorn.run(
        empty if sys.argv[1] == "empty" else behind_fastapi(sys.argv[2]),
        host="127.0.0.1",
        port=int(sys.argv[-1]),
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
    )
