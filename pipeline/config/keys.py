"""The config's keys. Their descriptions also make the JSON Schema."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from ...backends.myelin.abi import WEIGHT_TYPES, WeightType
from ...backends.myelin.targets import NAMES
from ...backends.xla.platforms import PLATFORMS
from ...base.urls import is_url, redacted
from . import fields
from .fields import Components, LocalPath, LocalPaths, Location, Name, Tolerance, Words, choice

_CLASS_METRICS = ("accuracy", "auc", "log_loss", "recall_at_k")
_SHARES = ("accuracy", "auc", "recall_at_k", "tag_accuracy", "uas", "las")
TENSOR_METRICS = (*_CLASS_METRICS, "mean_error", "rmse")
METRICS = ("tag_accuracy", "uas", "las", *TENSOR_METRICS)
GATE_CHECKS = ("finite_weights", "finite_outputs", "signatures", "columns")
Pooling = Literal["mean", "cls", "last", "none"]


class Section(BaseModel):
    # Only the whole config is ever validated, so the sections need no validators of their own.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # The key that a bare value stands for: `xla: none` is `xla: {components: none}`.
    shorthand: ClassVar[str] = ""
    # Keys that may not be left empty, since their defaults would switch a check off.
    never_empty: ClassVar[tuple[str, ...]] = ()


class TextConfig(Section):
    """The signature `text`, which tokenizes strings and feeds them to the model."""

    shorthand = "tokenizer"

    tokenizer: fields.Tokenizer | None = Field(
        None, description="A tokenizer.json, or none. Default: the one beside the model."
    )
    max_length: Annotated[int, Field(ge=1)] | None = Field(
        None, description="The most tokens of a text. Default: what the model's files say."
    )
    pooling: Annotated[Pooling, choice(*get_args(Pooling))] | None = Field(
        None, description="How tokens become one embedding. Default: what the model's files say."
    )
    normalize: bool | None = Field(
        None, description="Scale embeddings to length 1. Default: what the model's files say."
    )

    @model_validator(mode="after")
    def _none_stands_alone(self) -> TextConfig:
        if self.tokenizer == "none" and (others := self.model_fields_set - {"tokenizer"}):
            raise ValueError(f"is none, so {min(others)} has no effect; remove one of them")
        return self


class SourceConfig(Section):
    """The trained model. Its locations may be paths or fsspec URLs."""

    shorthand = "model"

    model: Location | None = Field(
        None, description="A model of any kind, an archive of one, or a folder of exports."
    )
    saved_model: Location | None = Field(None, description="Another name for model.")
    checkpoint: Location | None = Field(
        None, description="Newer weights: a checkpoint, or a training folder."
    )
    master_spec: Location | None = Field(None, description="DRAGNN's MasterSpec.")
    signatures: Words | None = Field(None, description="The signatures to convert. Default: all.")
    tags: Words | None = Field(None, description="The tags of the graph to convert.")
    inputs: Words | None = Field(None, description="The tensors to feed, to cut a graph.")
    outputs: Words | None = Field(None, description="The tensors to return, to cut a graph.")
    random: Annotated[Literal["refuse", "allow"], choice("refuse", "allow")] = Field(
        "refuse", description="Whether results may depend on random draws."
    )
    shapes: dict[str, fields.Shape] = Field({}, description="Fixed shapes, by input name.")
    aliases: dict[str, str] = Field({}, description="Stable names for inputs and outputs, by glob.")
    columns: dict[str, fields.Columns] = Field(
        {}, description="By input: the names of a wide input's values, in order."
    )
    text: TextConfig = Field(default_factory=TextConfig.model_construct)
    rename: dict[str, str] = Field({}, description="The checkpoint's name for a model's variable.")
    accept_stale_constants: bool = Field(
        False, description="Accept learned constants that the checkpoint cannot update."
    )
    resource_dirs: LocalPaths = Field((), description="Other folders that files may come from.")
    plugins: Words = Field((), description="Modules that register ops or network units.")
    max_age: fields.Duration | None = Field(
        None, description="Refuse a source older than this, such as 26h."
    )

    @model_validator(mode="after")
    def _names_a_model(self) -> SourceConfig:
        if self.model and self.saved_model:
            raise ValueError("has both model and saved_model, which mean the same; remove one")
        if not self.location and not self.checkpoint:
            raise ValueError("needs model (or saved_model), or checkpoint with a DRAGNN MasterSpec")
        return self

    @property
    def location(self) -> str | None:
        return self.model or self.saved_model


def _known_targets(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(fields.chosen(name, NAMES) for name in names))


class MyelinConfig(Section):
    """Compilation to native code."""

    shorthand = "components"

    components: Components = Field("all", description="all, none or a list.")
    weights: Annotated[WeightType, choice(*WEIGHT_TYPES)] = Field(
        "float32", description="How the packed weights are stored."
    )
    targets: Annotated[Words, AfterValidator(_known_targets)] = Field(
        (), description="Processors to compile for. Default: those of this machine's kind."
    )
    slim: bool = Field(False, description="Publish only the weights that native code reads.")


class XlaConfig(Section):
    """Export to StableHLO."""

    shorthand = "components"

    components: Components = Field("all", description="all, none or a list.")
    model_name: str = Field("", description="The model's name in the MasterSpec. Default: name.")
    platforms: Annotated[
        tuple[Annotated[str, choice(*PLATFORMS)], ...],
        BeforeValidator(fields.some_words),
        WithJsonSchema({"type": ["string", "array"], "items": {"enum": list(PLATFORMS)}}),
    ] = Field(("cpu",), description="The platforms to export for.")


class QuantizeConfig(Section):
    """Integer arithmetic in the layers where the error budget allows it."""

    shorthand = "data"

    data: fields.SwitchOrLocation = Field(
        True, description="Real inputs: an .npz or a table. Default: the gate's data, or the cases."
    )
    max_error: Annotated[float, Field(gt=0, lt=1)] = Field(
        0.02, description="The largest error of a float output, relative to how much it varies."
    )
    min_agreement: Annotated[float, Field(gt=0, le=1)] = Field(
        0.98, description="The share of integer and string results that must stay the same."
    )


class PluginConfig(Section):
    """A user's code."""

    shorthand = "use"

    use: str = Field(description="module:name, or the name of an entry point.")
    options: dict[str, Any] = Field({}, description="The values of its dataclass's fields.")


class StageConfig(PluginConfig):
    """A user's stage, which runs on the verified bundle."""

    name: Name | None = Field(None, description="Default: the class's name in lower case.")


class TransformConfig(Section):
    """Changes to the final MasterSpec."""

    transformers: tuple[PluginConfig, ...] = Field((), description="Run after the built-in ones.")


class VerifyConfig(Section):
    """The comparison of compiled code with the reference."""

    cases: LocalPaths = Field(
        (), description="Expected results: .npz or CoNLL-U files, folders or globs."
    )
    rtol: Tolerance = Field(1e-4, description="The relative tolerance.")
    atol: Tolerance = Field(1e-4, description="The absolute tolerance.")
    tensorflow: fields.Python = Field(
        "auto",
        description="Compare with the model's own framework: auto (where it is installed), true, "
        "false, or a Python that has it.",
    )


def _metric_name(name: str) -> str:
    return name.lower() if name.lower() in METRICS else name


class MetricConfig(Section):
    """A score on labelled data."""

    never_empty = ("floor", "margin")

    name: Annotated[str, AfterValidator(_metric_name)] = Field(
        description=f"{', '.join(METRICS)}, or module:function."
    )
    data: Location = Field(description="The labelled data: a path or a URL.")
    floor: fields.Number | None = Field(None, description="The worst score that is allowed.")
    margin: Tolerance | None = Field(
        None, description="How much worse than the current version the score may be."
    )
    signature: str | None = Field(None, description="The signature to score.")
    output: str | None = Field(None, description="The output to score.")
    waive: bool = Field(False, description="Report the score, but refuse nothing.")
    label: str | None = Field(None, description="The column that holds the labels.")
    classes: fields.Columns | None = Field(
        None, description="The classes' names, in the order of the model's scores."
    )
    threshold: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="For accuracy: the probability above which a score means yes."
    )
    k: Annotated[int, Field(ge=1)] | None = Field(None, description="For recall_at_k. Default: 5.")

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> MetricConfig:
        users = {"label": TENSOR_METRICS, "classes": _CLASS_METRICS}
        users |= {"threshold": ("accuracy",), "k": ("recall_at_k",)}
        for key, names in users.items():
            if getattr(self, key) is not None and self.name not in names:
                raise ValueError(f"{key} does not apply to {self.name}, only to {', '.join(names)}")
        return self

    @model_validator(mode="after")
    def _limits_can_refuse(self) -> MetricConfig:
        for key in self.never_empty:
            if key in self.model_fields_set and getattr(self, key) is None:
                raise ValueError(f"{key} is empty, and would gate nothing; set it or remove it")
        if self.name in _SHARES and (self.margin or 0) >= 1:
            raise ValueError(
                f"margin is {self.margin:g}, but {self.name} lies between 0 and 1, so any model "
                "would pass. Write two points as 0.02"
            )
        if self.name in METRICS and (self.floor or 0) < 0:
            raise ValueError(f"floor is {self.floor:g}, but {self.name} is never below 0")
        return self


class GateConfig(Section):
    """What a bundle must pass to be published."""

    waive: Words = Field((), description="Checks that refuse nothing.")
    metrics: tuple[MetricConfig, ...] = Field((), description="Scores on labelled data.")
    checks: tuple[PluginConfig, ...] = Field((), description="Users' checks.")

    @model_validator(mode="after")
    def _waives_known_checks(self) -> GateConfig:
        own = [*(check.use for check in self.checks), *(metric.name for metric in self.metrics)]
        waived = [name if name in own else name.lower() for name in self.waive]
        for name in waived:
            if name not in (valid := [*GATE_CHECKS, *own]):
                raise ValueError(f"waive names no check {name!r}; {fields.nearest(name, valid)}")
        self.__dict__["waive"] = tuple(waived)
        return self


class Config(Section):
    """One model's conversion. Paths are relative to the file."""

    name: Name = Field(description="Default: the file's stem.")
    source: SourceConfig
    quantize: QuantizeConfig = Field(
        default_factory=lambda: QuantizeConfig.model_construct(data=False)
    )
    myelin: MyelinConfig = Field(default_factory=MyelinConfig.model_construct)
    xla: XlaConfig = Field(default_factory=XlaConfig.model_construct)
    transform: TransformConfig = Field(default_factory=TransformConfig.model_construct)
    verify: VerifyConfig = Field(default_factory=VerifyConfig.model_construct)
    stages: tuple[StageConfig, ...] = Field((), description="Users' stages, in order.")
    gate: GateConfig = Field(default_factory=GateConfig.model_construct)
    output: Location = Field(description="The folder or URL that gets the versions.")
    work: LocalPath | None = Field(
        None, description="The folder for stage directories when output is a URL."
    )

    @model_validator(mode="after")
    def _slim_is_native_alone(self) -> Config:
        if self.myelin.slim:
            if not self.myelin.components:
                raise ValueError("myelin.slim needs native code, but myelin.components is none")
            if "components" in self.xla.model_fields_set and self.xla.components:
                raise ValueError("myelin.slim leaves out the weights that xla reads; set xla: none")
            self.__dict__["xla"] = self.xla.model_copy(update={"components": ()})
        return self

    @field_validator("output")
    @classmethod
    def _holds_no_secret(cls, output: str) -> str:
        if redacted(output) != output:
            raise ValueError(
                "holds a password or a query, and would be stored in reports. Give the "
                "credentials to the storage's package, for instance as AWS_ACCESS_KEY_ID"
            )
        return output

    @model_validator(mode="after")
    def _work_needs_url(self) -> Config:
        if self.work and not is_url(self.output):
            raise ValueError("work is only for an output that is a URL; remove it")
        return self
