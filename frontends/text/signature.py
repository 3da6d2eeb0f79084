"""Plans the signature `text`: the model's own cells, between two cells that run on the host."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from typing import Any

import numpy as np

from ...backends.myelin.passes.batches import find_batches
from ...base.errors import ConfigError, FormatError, InputError
from ...bundle.planning import ProgramWriter
from ...bundle.program import FunctionPlan, Grouping, SegmentPlan
from ...graph import dtypes, sizes
from ...graph.builder import Builder
from ...graph.ir import Value, symbols_of
from ...graph.model import Variable
from ...graph.partition import Segment
from ...graph.sizes import Dim
from ..interface import DEFAULT_SIGNATURE, Source
from ..options import TextOptions
from .files import ROLE
from .settings import Pooling, Settings

NAME = "text"

# What an input holds, by its name in transformers, KerasHub and TensorFlow Hub.
_INPUTS = {
    **dict.fromkeys(["input_ids", "token_ids", "input_word_ids"], "ids"),
    **dict.fromkeys(["attention_mask", "padding_mask", "input_mask"], "mask"),
    **dict.fromkeys(["token_type_ids", "segment_ids", "input_type_ids"], "types"),
    "position_ids": "positions",
}
_TOKEN_VECTORS = ("last_hidden_state", "token_embeddings", "sequence_output")
_POOLED = "sentence_embedding"  # what sentence-transformers calls the output of its last module
_SHORT, _LONGEST = 8, 1 << 20  # between these lengths, the model's own limit is looked for
_TEXTS, _PAIRS, _TOKENS = map(sizes.symbol, ("texts", "pairs", "tokens"))


class _Unfit(Exception):
    """Why the model cannot be given texts."""


class _Planner:
    def __init__(self, program: ProgramWriter, source: Source) -> None:
        given = source.options.text
        self._options = given if isinstance(given, TextOptions) else TextOptions()
        self._program, self._notes = program, program.notes
        if NAME in program.functions:
            raise _Unfit("the model has a signature of that name")
        plans = program.functions
        self._model = plans.get(DEFAULT_SIGNATURE) or next(iter(plans.values()))
        self._kinds = self._input_kinds(is_asked=given is not None)
        self._grouping, self._fixed_length = self._find_grouping()
        self._settings = Settings(source.files_in(ROLE))

    def _input_kinds(self, is_asked: bool) -> list[str]:
        inputs = self._model.inputs
        kinds = [_INPUTS.get(name, "") for name in inputs]
        if kinds == [""] and (is_asked or next(iter(inputs.values())).dtype in dtypes.INTEGERS):
            kinds = ["ids"]
        are_matrices = all(x.rank == 2 and x.dtype in dtypes.COMPILED for x in inputs.values())
        if "" in kinds or "ids" not in kinds or not are_matrices:
            raise _Unfit(
                f"the model takes {', '.join(list(inputs)[:6])}, but a tokenizer gives input_ids, "
                "attention_mask, token_type_ids and position_ids, each of shape [texts, tokens]"
            )
        if self._model.states:
            raise _Unfit("the model keeps a state from call to call")
        return kinds

    def _find_grouping(self) -> tuple[Grouping, int | None]:
        """Also gives the length that the model needs, if it takes only one."""
        model = self._model
        rows, lengths = ({x.shape[axis] for x in model.inputs.values()} for axis in (0, 1))
        free = [[str(dim) for dim in dims if not isinstance(dim, int)] for dims in (rows, lengths)]
        fixed = [dim for dim in lengths if isinstance(dim, int)]
        if sorted(free[0] + free[1]) != sorted(symbols_of(model.inputs.values())) or fixed[1:]:
            raise _Unfit("the model's inputs do not all have the shape [texts, tokens]")
        if any(isinstance(dim, int) and dim != 1 for dim in rows):
            raise _Unfit(
                "the model takes a fixed number of texts. Export it with a free batch size"
            )
        apart = model.is_one_cell and find_batches(self._program.uses[model.segments[0].cell][0])
        alone = not apart or rows != {sizes.symbol(apart.symbol)}
        grouping = Grouping(
            tuple(sorted(free[0])), tuple(sorted(free[1])), model.constraints, alone
        )
        return grouping, fixed[0] if fixed else None

    def _takes(self, length: int) -> bool:
        try:
            self._grouping.sizes(1, length)
        except InputError:
            return False
        return True

    def _max_length(self, tokenizer: Any) -> int | None:
        most = self._fixed_length
        if not self._takes(most or _SHORT):
            raise _Unfit("the model does not take a single text of every length")
        if most is None and not self._takes(_LONGEST):
            most = bisect_left(range(_LONGEST), True, _SHORT, key=lambda n: not self._takes(n)) - 1
        if asked := self._options.max_length:
            if most and asked > most:
                raise ConfigError(f"source.text.max_length: the model takes at most {most} tokens")
            return asked
        length = self._settings.max_length
        if length is None and tokenizer.truncation and not self._settings.tokenizer_config:
            # transformers leaves the length of its last call there, and takes no notice of it.
            length = tokenizer.truncation["max_length"]
            self._notes.append(
                f"texts are cut to {length} tokens, as tokenizer.json says. If the model was "
                "trained with another length, set source.text.max_length"
            )
        return min(filter(None, (length, most)), default=None)

    def _tokenizer(self) -> Any:
        """The tokenizer, set to truncate and to pad as this model needs."""
        settings, tokenizer = self._settings, self._settings.tokenizer()
        length, padded = self._max_length(tokenizer), self._fixed_length
        stored = {} if settings.tokenizer_config else tokenizer.truncation or {}
        side = (tokenizer.truncation or {}).get("direction", "right")
        side = settings.tokenizer_config.get("truncation_side", side)
        padding = settings.padding(tokenizer)
        if padded is None and "mask" not in self._kinds and not settings.tokenizer_config:
            # Without a mask, the padding that the model saw in training is part of its input.
            padded = (tokenizer.padding or {}).get("length")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if padded is not None:
            tokenizer.enable_padding(length=padded, **padding)
        if length is not None:
            if length <= (special := tokenizer.num_special_tokens_to_add(is_pair=True)):
                raise ConfigError(
                    f"source.text.max_length: must be above {special}, for the special tokens"
                )
            strategy = stored.get("strategy", "longest_first")
            tokenizer.enable_truncation(length, strategy=strategy, direction=side)
        return tokenizer

    def _encoder(self, tokenizer: Any) -> SegmentPlan:
        b, config = Builder(NAME), self._settings.tokenizer_config
        texts, pairs = b.input("string", [_TEXTS]), b.input("string", [_PAIRS])
        stored = np.frombuffer(tokenizer.to_str().encode(), np.uint8)
        self._program.reached["text/tokenizer"] = Variable("uint8", stored.shape, value=stored)
        ids, types, mask, lengths = b.host(
            "tokenizer.encode",
            [b.variable("text/tokenizer", "uint8", stored.shape), texts, pairs],
            [*[("int32", (_TEXTS, _TOKENS))] * 3, ("int64", [_TEXTS])],
            {
                "prompt": self._settings.prompt,
                "split_special_tokens": bool(config.get("split_special_tokens")),
            },
            [_TOKENS],
        )
        if "token_type_ids" not in config.get("model_input_names", ["token_type_ids"]):
            types = b.mul(types, 0)
        made = {"ids": ids, "types": types, "mask": mask}
        if "positions" in self._kinds:
            before = b.maximum(b.sub(b.cumulate("add", mask, 1), 1), 0)
            made["positions"] = b.add(before, self._settings.first_position)
        fed = zip(self._kinds, self._model.inputs.values(), strict=True)
        cell = b.finish([*(b.cast(made[kind], x.dtype) for kind, x in fed), mask, lengths])
        return self._program.store(Segment(cell, True, (0, 1)))

    def _embedded_output(self) -> tuple[str | None, Pooling | None]:
        """The output that the embedding is made from, if any, and the pooling that it needs."""
        asked, outputs = self._options.pooling, self._model.outputs
        if asked == "none":
            return None, None
        if asked is None and _POOLED in outputs and outputs[_POOLED].rank == 2:
            return _POOLED, None
        pooling = self._settings.pooling()
        if asked is not None:
            modes = ("lasttoken" if asked == "last" else asked,)
            pooling = pooling._replace(modes=modes) if pooling else Pooling(modes)
        if pooling is None:
            return None, None
        lengths = {x.shape[1] for x in self._model.inputs.values()}
        vectors = [
            name
            for name, x in outputs.items()
            if x.rank == 3 and x.dtype in dtypes.FLOATS and x.shape[1] in lengths
        ]
        vectors = [name for name in _TOKEN_VECTORS if name in vectors][:1] or vectors
        if len(vectors) != 1:
            raise ConfigError(
                "pooling needs one output of shape [texts, tokens, features], or one that is named "
                f"last_hidden_state, but the model gives {', '.join(outputs)}. To get those for "
                "a text, set source.text.pooling to none"
            )
        return vectors[0], pooling

    def _embedding(self, b: Builder, x: Value, pooling: Pooling | None, tokenizer: Any) -> Value:
        settings, x = self._settings, b.input(x.dtype, x.shape)
        if pooling is not None:
            skipped = 0
            if settings.prompt and not pooling.include_prompt:
                prompt = tokenizer.encode(settings.prompt)
                tokens = zip(prompt.special_tokens_mask, prompt.attention_mask, strict=True)
                special = [is_special for is_special, is_kept in tokens if is_kept]
                skipped = len(special) - special[-1]
            (x,) = b.host(
                "tokenizer.pool",
                [x, b.input("int32", x.shape[:2])],
                [("float32", (x.shape[0], x.shape[2] * len(pooling.modes)))],
                {"modes": pooling.modes, "skipped": skipped},
            )
        x, normalize = b.cast(x, "float32"), self._options.normalize
        if normalize is None and (settings.modules or pooling is None):
            normalize = settings.modules[-1:] == ["Normalize"]
        elif normalize is None:
            normalize = True
            self._notes.append("embeddings get length 1, unless source.text.normalize is false")
        if normalize:
            length = b.unary("sqrt", b.reduce("add", b.mul(x, x), [1], keepdims=True))
            x = b.div(x, b.maximum(length, 1e-12))
        return b.slice_axis(x, 1, 0, sizes.minimum(x.shape[1], settings.truncate_dim or x.shape[1]))

    def _for_all_texts(self, name: str, x: Value) -> Value:
        """The type of an output of one group, for a whole call."""
        lengths: dict[str, Dim] = dict.fromkeys(self._grouping.lengths, _TOKENS)
        rows = {each.shape[0] for each in self._model.inputs.values()}
        if not x.rank or x.shape[0] not in rows or set(sizes.symbols(x.shape[1:])) - set(lengths):
            raise _Unfit(f"the output {name!r} is {x}, which is not one row for each text")
        return Value(x.dtype, (_TEXTS, *(sizes.substitute(dim, lengths) for dim in x.shape[1:])))

    def plan(self) -> FunctionPlan:
        model, count = self._model, len(self._model.inputs)

        def slot(own: int) -> int:
            """The texts and pairs come before the model's inputs, the mask and lengths after."""
            return own + (2 if own < count else 4)

        segments = [replace(each, inputs=tuple(map(slot, each.inputs))) for each in model.segments]
        results = dict(zip(model.outputs, map(slot, model.results), strict=True))
        source, pooling = self._embedded_output()
        if source is None and self._options.normalize:
            raise ConfigError("source.text.normalize: there is no embedding without pooling")
        used = [name for name in model.outputs if source in (None, name)]
        outputs = {name: self._for_all_texts(name, model.outputs[name]) for name in used}
        tokenizer = self._tokenizer()
        segments.insert(0, self._encoder(tokenizer))
        if source is not None:
            b = Builder(NAME)
            embedding = self._embedding(b, model.outputs[source], pooling, tokenizer)
            made = sum(len(self._program.uses[each.cell][0].graph.outputs) for each in segments)
            operands = (results[source], *([2 + count] if pooling else []))
            segments.append(self._program.store(Segment(b.finish([embedding]), True, operands)))
            outputs = {"embedding": self._for_all_texts(source, embedding)}
            results = {"embedding": 2 + made}
        pools = ["tokenizer.pool"] if pooling else []
        host_work = self._program.host_work
        host_work[NAME] = {"tokenizer.encode", *pools, *host_work[model.component]}
        return FunctionPlan(
            NAME,
            {"text": Value("string", (_TEXTS,)), "text_pair": Value("string", (_PAIRS,))},
            outputs,
            {},
            (),
            tuple(segments),
            tuple(results.values()),
            defaults={"text_pair": np.empty(0, object)},
            draws=model.draws,
            grouping=self._grouping,
        )


def add_text(program: ProgramWriter, source: Source) -> None:
    """A model that takes no tokens, as a speech encoder beside its tokenizer, only gets a note."""
    try:
        program.functions[NAME] = _Planner(program, source).plan()
    except _Unfit as why:
        if source.options.text is not None:
            raise ConfigError(f"source.text: {why}") from None
        program.notes.append(
            f"there is a tokenizer.json, but it was not used for a signature `text`: {why}"
        )
    except (KeyError, TypeError, AttributeError, OverflowError, ValueError) as error:
        if isinstance(error, FormatError):
            raise
        folder = source.files[f"{ROLE}/tokenizer.json"].parent
        raise FormatError(
            f"{folder}: a setting of the tokenizer or of sentence-transformers is missing or of "
            f"the wrong type: {error!r}"
        ) from error
