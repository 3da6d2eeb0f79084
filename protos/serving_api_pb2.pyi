from cellmill.protos import serving_pb2 as _serving_pb2
from cellmill.protos import tensorflow_pb2 as _tensorflow_pb2
from cellmill.protos import example_pb2 as _example_pb2
from cellmill.protos import graph_pb2 as _graph_pb2
from cellmill.protos import object_graph_pb2 as _object_graph_pb2
from cellmill.protos import tensor_pb2 as _tensor_pb2
from google.protobuf import any_pb2 as _any_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClassificationResult(_message.Message):
    __slots__ = ("classifications",)
    class Classes(_message.Message):
        __slots__ = ("classes",)
        CLASSES_FIELD_NUMBER: _ClassVar[int]
        classes: _containers.RepeatedCompositeFieldContainer[ClassificationResult.Scored]
        def __init__(self, classes: _Optional[_Iterable[_Union[ClassificationResult.Scored, _Mapping]]] = ...) -> None: ...
    class Scored(_message.Message):
        __slots__ = ("label", "score")
        LABEL_FIELD_NUMBER: _ClassVar[int]
        SCORE_FIELD_NUMBER: _ClassVar[int]
        label: str
        score: float
        def __init__(self, label: _Optional[str] = ..., score: _Optional[float] = ...) -> None: ...
    CLASSIFICATIONS_FIELD_NUMBER: _ClassVar[int]
    classifications: _containers.RepeatedCompositeFieldContainer[ClassificationResult.Classes]
    def __init__(self, classifications: _Optional[_Iterable[_Union[ClassificationResult.Classes, _Mapping]]] = ...) -> None: ...

class RegressionResult(_message.Message):
    __slots__ = ("regressions",)
    class Number(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: float
        def __init__(self, value: _Optional[float] = ...) -> None: ...
    REGRESSIONS_FIELD_NUMBER: _ClassVar[int]
    regressions: _containers.RepeatedCompositeFieldContainer[RegressionResult.Number]
    def __init__(self, regressions: _Optional[_Iterable[_Union[RegressionResult.Number, _Mapping]]] = ...) -> None: ...

class ClassificationResponse(_message.Message):
    __slots__ = ("result", "model_spec")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
    result: ClassificationResult
    model_spec: _serving_pb2.ModelSpec
    def __init__(self, result: _Optional[_Union[ClassificationResult, _Mapping]] = ..., model_spec: _Optional[_Union[_serving_pb2.ModelSpec, _Mapping]] = ...) -> None: ...

class RegressionResponse(_message.Message):
    __slots__ = ("result", "model_spec")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
    result: RegressionResult
    model_spec: _serving_pb2.ModelSpec
    def __init__(self, result: _Optional[_Union[RegressionResult, _Mapping]] = ..., model_spec: _Optional[_Union[_serving_pb2.ModelSpec, _Mapping]] = ...) -> None: ...

class MultiInferenceResponse(_message.Message):
    __slots__ = ("results",)
    class TaskResult(_message.Message):
        __slots__ = ("model_spec", "classification_result", "regression_result")
        MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
        CLASSIFICATION_RESULT_FIELD_NUMBER: _ClassVar[int]
        REGRESSION_RESULT_FIELD_NUMBER: _ClassVar[int]
        model_spec: _serving_pb2.ModelSpec
        classification_result: ClassificationResult
        regression_result: RegressionResult
        def __init__(self, model_spec: _Optional[_Union[_serving_pb2.ModelSpec, _Mapping]] = ..., classification_result: _Optional[_Union[ClassificationResult, _Mapping]] = ..., regression_result: _Optional[_Union[RegressionResult, _Mapping]] = ...) -> None: ...
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[MultiInferenceResponse.TaskResult]
    def __init__(self, results: _Optional[_Iterable[_Union[MultiInferenceResponse.TaskResult, _Mapping]]] = ...) -> None: ...

class MetadataRequest(_message.Message):
    __slots__ = ("model_spec", "metadata_field")
    MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_FIELD_NUMBER: _ClassVar[int]
    model_spec: _serving_pb2.ModelSpec
    metadata_field: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model_spec: _Optional[_Union[_serving_pb2.ModelSpec, _Mapping]] = ..., metadata_field: _Optional[_Iterable[str]] = ...) -> None: ...

class MetadataResponse(_message.Message):
    __slots__ = ("model_spec", "metadata")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _any_pb2.Any
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_any_pb2.Any, _Mapping]] = ...) -> None: ...
    MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    model_spec: _serving_pb2.ModelSpec
    metadata: _containers.MessageMap[str, _any_pb2.Any]
    def __init__(self, model_spec: _Optional[_Union[_serving_pb2.ModelSpec, _Mapping]] = ..., metadata: _Optional[_Mapping[str, _any_pb2.Any]] = ...) -> None: ...

class SignatureDefMap(_message.Message):
    __slots__ = ("signature_def",)
    class SignatureDefEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _tensorflow_pb2.SignatureDef
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensorflow_pb2.SignatureDef, _Mapping]] = ...) -> None: ...
    SIGNATURE_DEF_FIELD_NUMBER: _ClassVar[int]
    signature_def: _containers.MessageMap[str, _tensorflow_pb2.SignatureDef]
    def __init__(self, signature_def: _Optional[_Mapping[str, _tensorflow_pb2.SignatureDef]] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("model_spec",)
    MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
    model_spec: _serving_pb2.ModelSpec
    def __init__(self, model_spec: _Optional[_Union[_serving_pb2.ModelSpec, _Mapping]] = ...) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("model_version_status",)
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[StatusResponse.State]
        START: _ClassVar[StatusResponse.State]
        LOADING: _ClassVar[StatusResponse.State]
        AVAILABLE: _ClassVar[StatusResponse.State]
        UNLOADING: _ClassVar[StatusResponse.State]
        END: _ClassVar[StatusResponse.State]
    UNKNOWN: StatusResponse.State
    START: StatusResponse.State
    LOADING: StatusResponse.State
    AVAILABLE: StatusResponse.State
    UNLOADING: StatusResponse.State
    END: StatusResponse.State
    class Version(_message.Message):
        __slots__ = ("version", "state", "status")
        VERSION_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        version: int
        state: StatusResponse.State
        status: StatusResponse.Health
        def __init__(self, version: _Optional[int] = ..., state: _Optional[_Union[StatusResponse.State, str]] = ..., status: _Optional[_Union[StatusResponse.Health, _Mapping]] = ...) -> None: ...
    class Health(_message.Message):
        __slots__ = ("error_code", "error_message")
        ERROR_CODE_FIELD_NUMBER: _ClassVar[int]
        ERROR_MESSAGE_FIELD_NUMBER: _ClassVar[int]
        error_code: int
        error_message: str
        def __init__(self, error_code: _Optional[int] = ..., error_message: _Optional[str] = ...) -> None: ...
    MODEL_VERSION_STATUS_FIELD_NUMBER: _ClassVar[int]
    model_version_status: _containers.RepeatedCompositeFieldContainer[StatusResponse.Version]
    def __init__(self, model_version_status: _Optional[_Iterable[_Union[StatusResponse.Version, _Mapping]]] = ...) -> None: ...

class ModelServerConfig(_message.Message):
    __slots__ = ("model_config_list",)
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODEL_TYPE_UNSPECIFIED: _ClassVar[ModelServerConfig.Type]
        TENSORFLOW: _ClassVar[ModelServerConfig.Type]
    MODEL_TYPE_UNSPECIFIED: ModelServerConfig.Type
    TENSORFLOW: ModelServerConfig.Type
    class Models(_message.Message):
        __slots__ = ("config",)
        CONFIG_FIELD_NUMBER: _ClassVar[int]
        config: _containers.RepeatedCompositeFieldContainer[ModelServerConfig.Model]
        def __init__(self, config: _Optional[_Iterable[_Union[ModelServerConfig.Model, _Mapping]]] = ...) -> None: ...
    class Model(_message.Message):
        __slots__ = ("name", "base_path", "model_type", "model_platform", "model_version_policy", "version_labels", "set")
        class VersionLabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        BASE_PATH_FIELD_NUMBER: _ClassVar[int]
        MODEL_TYPE_FIELD_NUMBER: _ClassVar[int]
        MODEL_PLATFORM_FIELD_NUMBER: _ClassVar[int]
        MODEL_VERSION_POLICY_FIELD_NUMBER: _ClassVar[int]
        VERSION_LABELS_FIELD_NUMBER: _ClassVar[int]
        SET_FIELD_NUMBER: _ClassVar[int]
        name: str
        base_path: str
        model_type: ModelServerConfig.Type
        model_platform: str
        model_version_policy: ModelServerConfig.Policy
        version_labels: _containers.ScalarMap[str, int]
        set: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., base_path: _Optional[str] = ..., model_type: _Optional[_Union[ModelServerConfig.Type, str]] = ..., model_platform: _Optional[str] = ..., model_version_policy: _Optional[_Union[ModelServerConfig.Policy, _Mapping]] = ..., version_labels: _Optional[_Mapping[str, int]] = ..., set: _Optional[_Iterable[str]] = ...) -> None: ...
    class Policy(_message.Message):
        __slots__ = ("latest", "all", "specific")
        class Newest(_message.Message):
            __slots__ = ("num_versions",)
            NUM_VERSIONS_FIELD_NUMBER: _ClassVar[int]
            num_versions: int
            def __init__(self, num_versions: _Optional[int] = ...) -> None: ...
        class Every(_message.Message):
            __slots__ = ()
            def __init__(self) -> None: ...
        class Listed(_message.Message):
            __slots__ = ("versions",)
            VERSIONS_FIELD_NUMBER: _ClassVar[int]
            versions: _containers.RepeatedScalarFieldContainer[int]
            def __init__(self, versions: _Optional[_Iterable[int]] = ...) -> None: ...
        LATEST_FIELD_NUMBER: _ClassVar[int]
        ALL_FIELD_NUMBER: _ClassVar[int]
        SPECIFIC_FIELD_NUMBER: _ClassVar[int]
        latest: ModelServerConfig.Policy.Newest
        all: ModelServerConfig.Policy.Every
        specific: ModelServerConfig.Policy.Listed
        def __init__(self, latest: _Optional[_Union[ModelServerConfig.Policy.Newest, _Mapping]] = ..., all: _Optional[_Union[ModelServerConfig.Policy.Every, _Mapping]] = ..., specific: _Optional[_Union[ModelServerConfig.Policy.Listed, _Mapping]] = ...) -> None: ...
    MODEL_CONFIG_LIST_FIELD_NUMBER: _ClassVar[int]
    model_config_list: ModelServerConfig.Models
    def __init__(self, model_config_list: _Optional[_Union[ModelServerConfig.Models, _Mapping]] = ...) -> None: ...

class SSLConfig(_message.Message):
    __slots__ = ("server_key", "server_cert", "custom_ca", "client_verify")
    SERVER_KEY_FIELD_NUMBER: _ClassVar[int]
    SERVER_CERT_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_CA_FIELD_NUMBER: _ClassVar[int]
    CLIENT_VERIFY_FIELD_NUMBER: _ClassVar[int]
    server_key: str
    server_cert: str
    custom_ca: str
    client_verify: bool
    def __init__(self, server_key: _Optional[str] = ..., server_cert: _Optional[str] = ..., custom_ca: _Optional[str] = ..., client_verify: bool = ...) -> None: ...

class MonitoringConfig(_message.Message):
    __slots__ = ("prometheus_config",)
    class Prometheus(_message.Message):
        __slots__ = ("enable", "path")
        ENABLE_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        enable: bool
        path: str
        def __init__(self, enable: bool = ..., path: _Optional[str] = ...) -> None: ...
    PROMETHEUS_CONFIG_FIELD_NUMBER: _ClassVar[int]
    prometheus_config: MonitoringConfig.Prometheus
    def __init__(self, prometheus_config: _Optional[_Union[MonitoringConfig.Prometheus, _Mapping]] = ...) -> None: ...
