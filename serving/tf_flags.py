"""The flags of `tensorflow_model_server` that have no counterpart here."""

from __future__ import annotations

_THREADS = "--threads sets the threads that share one call, and --workers the processes"
_BATCHING = "requests are joined as they come, with no settings"
_LOADING = "each model is loaded by its own thread, and a failed load is always tried again"
_NO_SESSION = "there is no TensorFlow session"
_NO_DEVICE = "models run on the CPU, in native code"
_WARM = "the code is compiled and run before it is loaded"

# Each with the reason why it needs no action, and whether it is true or false.
NEEDLESS: dict[str, tuple[str, bool]] = {
    "allow_version_labels_for_unavailable_models": ("a labelled version is always loaded", True),
    "batching_parameters_file": (_BATCHING, False),
    "enable_grpc_healthcheck_service": ("the health service is always on", True),
    "enable_model_warmup": (_WARM, True),
    "enable_per_model_batching_parameters": (_BATCHING, True),
    "enable_profiler": ("'cellmill profile' times a model", True),
    "enable_signature_method_name_check": ("methods go by the form of a signature", True),
    "flush_filesystem_caches": ("weights are mapped from their files", True),
    "grpc_max_threads": (_THREADS, False),
    "load_retry_interval_micros": (_LOADING, False),
    "max_num_load_retries": (_LOADING, False),
    "mixed_precision": ("a model computes in the types that it was converted with", False),
    "num_load_threads": (_LOADING, False),
    "num_request_iterations_for_warmup": (_WARM, False),
    "num_tflite_interpreters_per_pool": (_NO_DEVICE, False),
    "num_tflite_pools": (_NO_DEVICE, False),
    "num_unload_threads": (_LOADING, False),
    "per_process_gpu_memory_fraction": (_NO_DEVICE, False),
    "platform_config_file": (_NO_SESSION, False),
    "remove_unused_fields_from_bundle_metagraph": (_NO_SESSION, True),
    "rest_api_num_threads": (_THREADS, False),
    "skip_initialize_tpu": (_NO_DEVICE, True),
    "tensorflow_inter_op_parallelism": (_THREADS, False),
    "tensorflow_intra_op_parallelism": (_THREADS, False),
    "tensorflow_session_config_file": (_NO_SESSION, False),
    "tensorflow_session_parallelism": (_THREADS, False),
    "thread_pool_factory_config_file": (_THREADS, False),
    "xla_cpu_compilation_enabled": (_NO_DEVICE, True),
    "xla_gpu_compilation_enabled": (_NO_DEVICE, True),
}
# To go on without these would serve in the clear, or serve another model. They may be false.
REFUSED = {
    "use_alts_credentials": "ALTS is not supported. Use --ssl_config_file",
    "prefer_tflite_model": "TensorFlow Lite models are not supported. Serve the SavedModel",
}
