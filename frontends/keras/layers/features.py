"""`FeatureSpace`, saved by itself. A model that is built on one holds only its inner layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....graph.ir import Value
from ...op_table import OneOf
from ..layer import Layer
from ..registry import register_layer

# The key of a preprocessor's config that gives the number of its categories.
_COUNTS = ("vocabulary_size", "num_tokens", "num_bins")


def _one_hot(layer: Layer, name: str, ids: Value, config: Mapping[str, Any]) -> Value:
    count = next((config[key] for key in _COUNTS if config.get(key)), None)
    if count is None:
        layer.refuse(f"the file does not give the number of categories of {name!r}")
    y: Value = layer.sublayer(f"encoder of {name}", "CategoryEncoding", num_tokens=count)(ids)
    return y


# The three sizes are only defaults, which each feature and cross already holds.
@register_layer(
    "FeatureSpace",
    "features preprocessors crosses crossing_dim hashing_dim num_discretization_bins",
    output_mode=OneOf("concat", "dict"),
)
def _feature_space(layer: Layer, data: Mapping[str, Value]) -> Any:
    config, prepared, features, crosses = layer.config, {}, {}, {}
    for place, (name, feature) in enumerate(config["features"].items()):
        spec = config["preprocessors"][place]
        features[name] = prepared[name] = layer.sublayer(f"preprocessors/{place}", spec)(data[name])
        if feature["config"]["output_mode"] == "one_hot":
            features[name] = _one_hot(layer, name, prepared[name], spec.config)
    for cross in (each["config"] for each in config["crosses"]):
        name, bins = "_X_".join(cross["feature_names"]), {"num_bins": cross["crossing_dim"]}
        crosser = layer.sublayer(f"crosser of {name}", "HashedCrossing", **bins)
        ids = crosser([prepared[each] for each in cross["feature_names"]])
        crosses[name] = (
            _one_hot(layer, name, ids, bins) if cross["output_mode"] == "one_hot" else ids
        )
    if config["output_mode"] == "dict":
        return features | crosses
    return layer.b.concat(
        [group[name] for group in (features, crosses) for name in sorted(group)], -1
    )
