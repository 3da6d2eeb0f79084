"""The front end for frozen graphs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....formats.recognise import is_graph
from ...interface import TENSOR_KEYS, FileSource, Loaded
from ..source import TENSORFLOW

if TYPE_CHECKING:
    from ....bundle.reader import Bundle
    from ....formats.frozen_graph import FrozenGraph


class FrozenGraphSource(FileSource):
    """A GraphDef, binary or text. Its one function runs from `inputs` to `outputs`."""

    kind = "frozen_graph"
    title = "a frozen graph (.pb or .pbtxt)"
    suffixes = (".pb", ".pbtxt", ".graphdef")
    role = "weights"
    takes = (*TENSOR_KEYS, "inputs", "outputs")
    oracle = TENSORFLOW

    @classmethod
    def begins_as_one(cls, path: Path) -> bool:
        return is_graph(path)

    @classmethod
    def check_complete(cls, path: Path) -> None:
        from ....formats.frozen_graph import FrozenGraph

        FrozenGraph(path)

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .description import describe_graph

        return describe_graph(path, shown_as)

    def load(self) -> Loaded:
        from .importing import import_frozen_graph

        graph = self.open_weights()
        facts = {"producer": graph.graph_def.versions.producer}
        return Loaded(import_frozen_graph(graph, self.options), facts=facts)

    def open_weights(self) -> FrozenGraph:
        from ....formats.frozen_graph import FrozenGraph

        return FrozenGraph(self.path)

    def oracle_settings(self, bundle: Bundle, scratch: Path) -> Any:
        from ....formats.frozen_graph import FrozenGraph
        from ..oracle import graph_oracle
        from .importing import importer_of

        importer = importer_of(FrozenGraph(self.path, whole=True), self.options)
        return graph_oracle(importer, self.options, scratch)
