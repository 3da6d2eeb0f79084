"""tf2onnx's command line, made to convert production-size models, so that they have a peer."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from tf2onnx import constants, convert, handler, utils


@handler.tf_op("Erfc")
class Erfc:
    """GELU needs this op, which tf2onnx lacks. It becomes `1 - erf(x)`."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(utils.make_name("one"), np.ones((), np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


if __name__ == "__main__":
    # To catch errors, it would copy all the weights before each pass, and keep the copies.
    os.environ[constants.ENV_TF2ONNX_CATCH_ERRORS] = "false"
    convert.main()
